//! How messages that hold secrets are shown.

use std::fmt;

impl fmt::Debug for crate::StorageGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StorageGrant").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
