//! The messages between a coordinator and its workers. The `.proto` files document them.

#[allow(missing_docs, reason = "generated code")]
mod v1 {
    include!(concat!(env!("OUT_DIR"), "/sinter.v1.rs"));
}

pub use v1::*;

/// The newest [`Task::version`] that this build writes and understands.
pub const TASK_VERSION: u32 = 1;

impl Field {
    /// This field and everything nested in it, parents first.
    pub fn walk(&self) -> Vec<&Field> {
        std::iter::once(self).chain(self.children.iter().flat_map(Field::walk)).collect()
    }

    /// Whether the field holds values of its own rather than other fields.
    pub fn is_leaf(&self) -> bool {
        !matches!(self.kind(), Kind::Struct | Kind::List | Kind::Map)
    }
}

impl Task {
    /// Total size of the input files.
    pub fn input_bytes(&self) -> u64 {
        self.inputs.iter().map(|input| input.size).sum()
    }

    /// Rows in the input files, deleted ones included.
    pub fn input_rows(&self) -> u64 {
        self.inputs.iter().map(|input| input.rows).sum()
    }

    /// How many delete files and deletion vectors apply to the inputs.
    pub fn delete_files(&self) -> usize {
        let vectors = self.inputs.iter().filter(|input| input.deletion_vector.is_some()).count();
        vectors + self.position_deletes.len() + self.equality_deletes.len()
    }
}

impl std::ops::AddAssign for BytesByWay {
    fn add_assign(&mut self, other: Self) {
        self.copied += other.copied;
        self.spliced += other.spliced;
        self.recoded += other.recoded;
    }
}
