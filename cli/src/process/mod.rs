//! What belongs to the process as a whole: its memory and its signals.

pub mod allocator;
pub mod interrupts;
