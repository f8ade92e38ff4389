//! From stored files to arrays in the task's schema.

mod convert;
mod decode;
mod file;
mod prefetch;
mod projection;
mod window;

pub(super) use convert::big_endian;
pub(super) use decode::{decode, decode_rows};
pub(super) use file::{Opener, PageIndexes, Slice, SourceFile};
pub(super) use prefetch::{Prefetch, Wanted};
pub(super) use projection::Origin;
pub(super) use window::Window;
