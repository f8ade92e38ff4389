//! Parquet below the level of values: footers, page headers and codecs.
//!
//! The `parquet` crate keeps page headers private, builds a codec for every column chunk, and
//! trusts the sizes that a file states. Moving pages, reading tiny files quickly and refusing
//! damaged ones all need this thin layer under it.

mod codec;
pub(super) mod footer;
pub(super) mod page;
pub(super) mod reader;
mod thrift;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use sinter_common::{Error, Result};

thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });

/// Runs decoding of untrusted bytes. The `parquet` crate panics on some damaged input, and to
/// the user that is one more unreadable file.
pub(super) fn guarded<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !GUARDED.get() {
                report(panic);
            }
        }));
    });
    let outer = GUARDED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(decode));
    GUARDED.set(outer);
    result.unwrap_or_else(|_| Err(Error::invalid("its content cannot be decoded")))
}
