//! What the server holds at one moment, and whether that has stopped rising.

use std::{fs, path::Path};

use anyhow::ensure;
use lifeboat_tests::{
    Result, TestServer,
    docker::{docker, inspect},
    metric, process,
};

/// Each with what it may rise by besides a tenth, as the clients' own comings and goings move it that much.
const GAUGES: [(&str, f64); 11] = [
    ("The server's private memory, MB", 2.0),
    ("Its descriptors", 4.0),
    ("Its threads", 2.0),
    ("Its tasks", 8.0),
    ("Its store, MB", 1.0),
    ("Its file history, MB", 4.0),
    ("Networks", 1.0),
    ("Containers", 1.0),
    ("Volumes", 2.0),
    ("A long-lived guest's private memory, MB", 0.2),
    ("That guest's descriptors", 4.0),
];

pub struct Levels([f64; GAUGES.len()]);

fn entries(folder: String) -> Result<f64> {
    Ok(fs::read_dir(folder)?.count() as f64)
}

/// Files come and go meanwhile.
fn bytes_below(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(about) if about.is_file() => about.len(),
        _ => bytes_below(&entry.path()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

impl Levels {
    pub async fn measure(server: &TestServer, label: &str, lasting: &str) -> Result<Self> {
        let pid = server.pid();
        let filter = format!("label={label}");
        let count = async |list: &[&str]| {
            anyhow::Ok(docker(&[list, &["--quiet", "--filter", &filter]].concat()).await?.lines().count() as f64)
        };
        let files = fs::read_dir(server.data_dir())?.flatten().filter_map(|file| file.metadata().ok());
        let guest = inspect(lasting).await?["State"]["Pid"].to_string().parse()?;
        Ok(Self([
            process::megabytes(pid, "RssAnon")?,
            entries(format!("/proc/{pid}/fd"))?,
            entries(format!("/proc/{pid}/task"))?,
            metric(&server.get("/metrics").await?.text(), "tasks")?,
            files.map(|file| file.len()).sum::<u64>() as f64 / 1e6,
            bytes_below(&server.data_dir().join("history")) as f64 / 1e6,
            count(&["network", "ls"]).await?,
            count(&["ps", "--all"]).await?,
            count(&["volume", "ls"]).await?,
            process::megabytes(guest, "RssAnon")?,
            entries(format!("/proc/{guest}/fd"))?,
        ]))
    }
}

/// Prints each gauge's mean over each sixth of the run, and holds the last against the fourth.
pub fn judge(history: &[Levels]) -> Result<()> {
    println!("\n| Mean, by sixth of the run | 1 | 2 | 3 | 4 | 5 | 6 |\n|---|---|---|---|---|---|---|");
    let mut rising = Vec::new();
    for (gauge, (name, slack)) in GAUGES.into_iter().enumerate() {
        let mean = |sixth: &[Levels]| sixth.iter().map(|levels| levels.0[gauge]).sum::<f64>() / sixth.len() as f64;
        let means: Vec<_> = history.chunks(history.len() / 6).map(mean).collect();
        println!("| {name} | {} |", Vec::from_iter(means.iter().map(|mean| format!("{mean:.1}"))).join(" | "));
        rising.extend((means[5] > means[3] * 1.1 + slack).then_some(name));
    }
    ensure!(rising.is_empty(), "still rising: {rising:?}");
    println!("\nPassed: everything levelled off, and nothing was left in the engine.");
    Ok(())
}
