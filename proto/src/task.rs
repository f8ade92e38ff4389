//! Methods of the messages that describe a task.

use crate::{CommittedInstants, DeleteForm, Field, FileFormat, FileSizes, Input, Kind, Order, Task};

impl Field {
    /// Returns this field and every field nested in it, parents first.
    pub fn walk(&self) -> Vec<&Field> {
        std::iter::once(self).chain(self.children.iter().flat_map(Field::walk)).collect()
    }

    /// Returns the top-level field with only the leaf at `path`, which must lie outside lists and maps.
    pub fn pruned(fields: &[Self], path: &[String]) -> Option<Self> {
        // A name may hold dots itself.
        (1..=path.len()).rev().find_map(|length| {
            let (name, rest) = (path[..length].join("."), &path[length..]);
            let field = fields.iter().find(|field| field.name == name)?;
            let children = match rest {
                [] => field.is_leaf().then(Vec::new)?,
                _ => vec![Self::pruned(&field.children, rest).filter(|_| field.kind() == Kind::Struct)?],
            };
            Some(Self { children, ..field.clone() })
        })
    }

    pub fn is_leaf(&self) -> bool {
        !matches!(self.kind(), Kind::Struct | Kind::List | Kind::Map)
    }
}

impl Task {
    pub fn is_deletes_only(&self) -> bool {
        self.writes_deletes() != DeleteForm::None
    }

    pub fn writes_nothing(&self) -> bool {
        self.examination.is_some() || self.drops_inputs
    }

    /// Whether the task's outputs hold the live rows of its inputs, in their order, and nothing else is asked of it.
    pub fn only_merges(&self) -> bool {
        self.is_compaction() && !self.is_deletes_only() && self.order.is_none()
    }

    /// Whether the task is of any stage other than `verify`, `repair` and `expire-data`.
    pub fn is_compaction(&self) -> bool {
        !self.writes_nothing() && self.age_limit.is_none() && self.repair.is_none()
    }

    /// Whether live rows of the inputs are left out of the outputs.
    pub fn loses_rows(&self) -> bool {
        self.drops_inputs || self.repair.as_ref().is_some_and(|repair| repair.is_lossy)
    }

    /// Whether the task sorts a key range after the first. Only the first range's task counts the inputs.
    pub fn is_later_range(&self) -> bool {
        self.range.is_some_and(|range| range.index > 0)
    }

    pub fn input_bytes(&self) -> u64 {
        self.inputs.iter().map(|input| input.size).sum()
    }

    /// Returns the rows in the input files, including deleted ones.
    pub fn input_rows(&self) -> u64 {
        self.inputs.iter().map(|input| input.rows).sum()
    }

    /// Returns the path of every file that a worker reads for the task.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let vectors = self.inputs.iter().filter_map(|input| input.deletion_vector.as_ref());
        let vectors = vectors.map(|vector| &vector.path[..]).filter(|path| !path.is_empty());
        let held = self.held.iter().flat_map(|held| held.files.iter().chain(&held.except));
        let others = self.position_deletes.iter().chain(&self.equality_deletes).chain(held);
        let inputs = self.inputs.iter().map(|input| &input.path[..]);
        let stand_ins = self.inputs.iter().filter_map(|input| Some(&input.stand_in.as_ref()?.path[..]));
        let of_source: Vec<_> = self.source().into_iter().flat_map(Self::paths).collect();
        inputs.chain(vectors).chain(others.map(|file| &file.path[..])).chain(stand_ins).chain(of_source)
    }

    /// Returns the task that makes this task's lost inputs again, if there is one.
    pub fn source(&self) -> Option<&Self> {
        self.repair.as_ref()?.source.as_deref()
    }

    /// Returns how many delete files and deletion vectors apply to the inputs.
    pub fn delete_files(&self) -> usize {
        let vectors = self.inputs.iter().filter(|input| input.deletion_vector.is_some()).count();
        vectors + self.position_deletes.len() + self.equality_deletes.len()
    }
}

impl Order {
    /// Whether the rows follow a curve through all keys, rather than one key after another.
    pub fn is_curve(&self) -> bool {
        self.is_z_order || self.is_hilbert
    }
}

impl Input {
    /// Whether it is a log of changes to another input, whose rows are not counted before it is read.
    pub fn is_log(&self) -> bool {
        self.format() == FileFormat::HudiLog
    }

    /// Returns the rows of the input's own vector or position file, which `compact-deletes` may keep.
    pub fn settled_deletes(&self) -> u64 {
        self.deletion_vector.as_ref().map_or(self.own_deletes, |vector| vector.rows)
    }
}

impl FileSizes {
    /// With these sizes, a task has one output however large that is.
    pub const ONE_FILE: Self = Self { target: 1 << 50, min: 0, max: 1 << 51 };

    /// Returns the number of equally sized files over which this many bytes are spread.
    pub fn files_for(&self, bytes: f64) -> f64 {
        let target = self.target.max(1) as f64;
        // Rounding at 0.6 keeps both of two files clear of the usual minimum of 0.75 targets.
        (bytes / target + 0.4).floor().max((bytes / (0.9 * self.max as f64).max(target)).ceil())
    }
}

impl CommittedInstants {
    pub fn contains(&self, time: &str) -> bool {
        let has = |times: &[String]| times.iter().any(|own| own == time);
        has(&self.completed) || (time < self.archived_before.as_str() && !has(&self.pending))
    }
}
