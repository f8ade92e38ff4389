//! `sinter demo`, which writes a real table as a streaming job would, and compacts it.

mod events;

use std::path::Path;

use sinter::{Client, Command, Config, Options, Overrides, Resolver, Resources, absolute};
use sinter_common::storage::Storage;
use sinter_common::units::format_count;
use sinter_common::{Error, Result};
use sinter_formats::iceberg::sample::SampleTable;

use crate::args::Global;
use crate::output::{self, Bar};
use crate::process::allocator;
use crate::stages::{Progress, Terminal};

const COMMITS: u64 = 100;
/// Each commit has a file from each of this many parallel writers.
const WRITERS: u64 = 30;

pub async fn run(dir: Option<&Path>, global: &Global) -> Result<u8> {
    let json = global.json;
    let scratch =
        dir.is_none().then(|| tempfile::Builder::new().prefix("sinter-demo-").tempdir()).transpose();
    let scratch = scratch.map_err(|cause| {
        Error::invalid(format!("cannot make a temporary folder: {cause}; name one, as in `sinter demo DIR`"))
    })?;
    let folder = dir.or(scratch.as_ref().map(|scratch| scratch.path())).unwrap_or(Path::new("."));
    if folder.read_dir().map_or(folder.exists(), |mut entries| entries.next().is_some()) {
        let folder = folder.display();
        return Err(Error::usage(format!("{folder} is in the way; give the demo a new or empty folder")));
    }
    std::fs::create_dir_all(folder)
        .map_err(|cause| Error::invalid(format!("cannot create {}: {cause}", folder.display())))?;
    let location = absolute(&folder.to_string_lossy())?.trim_end_matches('/').to_owned();

    let say = |text: String| if json { Ok(()) } else { output::line(text) };
    say(format!(
        "Writing an Iceberg table as a streaming job would: {COMMITS} commits, {} tiny files.\n",
        format_count(COMMITS * WRITERS)
    ))?;
    write_table(&location, Bar::new("writing", json)).await?;
    let resources = Resources::for_threads(None);
    allocator::watch(&resources);
    let client = Client::local(Resolver::new(Config::default(), &Overrides::default())?, resources);
    let table = sinter::table_name(&location, &Default::default())?;
    let outcome = client
        .run(Command::Compact, table, &Options::default(), &Terminal::new(false, Progress::of(global, false)))
        .await?;
    let code = output::outcome(&outcome, "")?.print(json)?;
    say(match dir {
        Some(_) => format!("\nThe table stays in {location}. Try: sinter files {location}"),
        None => "\nThe table was temporary. To keep one and read it with other engines: sinter demo DIR"
            .to_owned(),
    })?;
    Ok(code)
}

async fn write_table(location: &str, bar: Bar) -> Result<()> {
    let table = SampleTable::create(&Storage::default(), location, events::definition()).await?;
    let mut stream = events::Stream::new(location, COMMITS * WRITERS);
    for commit in 0..COMMITS {
        table.commit((0..WRITERS).map(|_| stream.write_file()).collect::<Result<_>>()?).await?;
        bar.set_progress(commit + 1, COMMITS);
    }
    Ok(())
}
