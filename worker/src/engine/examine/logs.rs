//! Decodes the committed blocks of Hudi's log files.

use sinter_common::Result;
use sinter_common::hudi::delete_block::each_delete;
use sinter_common::hudi::log_file::{Block, BlockKind, LiveBlocks};
use sinter_proto::{Examination, Examined, Input};

use super::{row_group, unmeasured};
use crate::engine::attempt::{Attempt, ByteWindow};
use crate::engine::log_merge::avro_block;
use crate::engine::read::{FileOpener, ListedFile, unreadable};

const RUN_BYTES: u64 = 8 << 20;

pub(super) fn examine(attempt: &Attempt<'_>, examination: &Examination) -> Result<Vec<Examined>> {
    let one = |input: &Input| unmeasured(&input.path, input.size, check(attempt, examination, input));
    attempt.task.inputs.iter().map(one).collect()
}

fn check(attempt: &Attempt<'_>, examination: &Examination, Input { path, .. }: &Input) -> Result<()> {
    let Attempt { runtime, storage, budget, spill_folder, progress, .. } = attempt;
    let file = match runtime.block_on(storage.get_if_small(path, budget.wave_bytes))? {
        (_, Some(bytes)) => ByteWindow::new(0, bytes),
        (size, None) => runtime.block_on(ByteWindow::spool(storage, path, 0..size, spill_folder))?,
    };
    let (mut blocks, instants) = (LiveBlocks::default(), examination.instants.clone().unwrap_or_default());
    let added = blocks.add(((), file.end()), &|range| file.get(range), |time| instants.contains(time));
    for ((), block) in added.and_then(|()| blocks.finish()).map_err(|((), error)| unreadable(path, error))? {
        progress.check()?;
        check_block(attempt, path, &file, &block).map_err(|error| unreadable(path, error))?;
    }
    Ok(())
}

fn check_block(attempt: &Attempt<'_>, path: &str, file: &ByteWindow, block: &Block) -> Result<()> {
    let content = file.part(block.content.clone())?;
    match block.kind {
        BlockKind::Deletes => each_delete(&content.get(0..content.end())?, |_, _| Ok(())),
        BlockKind::Avro => avro_block::split(&content, RUN_BYTES)?
            .into_iter()
            .try_for_each(|run| avro_block::convert(&block.schema, &content.get(run)?).map(drop)),
        BlockKind::Parquet => {
            let listed = ListedFile::unlisted(0, path, content.end());
            let slices = FileOpener::new(attempt, Vec::new()).open_window(&listed, content)?;
            slices.iter().try_for_each(|slice| attempt.pool.install(|| row_group::check(slice, |_| true)))
        }
        BlockKind::HFile => Err(sinter_common::Error::unsupported("it has an HFile block")),
    }
}
