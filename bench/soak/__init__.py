"""Sinter's policies beside writers that never stop, and beside tables that never change."""
