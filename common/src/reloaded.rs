//! A value that is made from files, and made again when they change, as certificates and tokens do.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Result;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The content of each file, or `None` for one that cannot be read.
type Contents = Vec<Option<Vec<u8>>>;

pub struct Reloaded<T> {
    files: Vec<PathBuf>,
    make: Box<dyn Fn() -> Result<T> + Send + Sync>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: T,
    contents: Contents,
    checked: Instant,
}

/// A pipe can be read only once, so it counts as unchanged.
fn read(files: &[PathBuf]) -> Contents {
    files.iter().map(|file| file.is_file().then(|| std::fs::read(file).ok()).flatten()).collect()
}

impl<T: Clone> Reloaded<T> {
    /// Fails if `make` fails now. If it fails later, the last value stays.
    pub fn new(files: Vec<PathBuf>, make: impl Fn() -> Result<T> + Send + Sync + 'static) -> Result<Self> {
        let state = State { contents: read(&files), value: make()?, checked: Instant::now() };
        Ok(Self { files, make: Box::new(make), state: Mutex::new(state) })
    }

    pub fn get(&self) -> T {
        let mut state = self.state.lock();
        if state.checked.elapsed() >= CHECK_INTERVAL {
            state.checked = Instant::now();
            let contents = read(&self.files);
            if contents != state.contents {
                state.contents = contents;
                match (self.make)() {
                    Ok(value) => state.value = value,
                    Err(cause) => {
                        tracing::warn!(%cause, "a changed file cannot be used, so the old one stays")
                    }
                }
            }
        }
        state.value.clone()
    }
}
