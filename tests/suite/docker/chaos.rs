//! A short run of the chaos command.

use lifeboat_tests::{Result, assert_contains, output};
use tokio::process::Command;

#[tokio::test]
async fn forty_random_faults_lose_nothing_and_double_nothing() -> Result<()> {
    let mut chaos = Command::new(env!("CARGO_BIN_EXE_chaos"));
    let report = output(chaos.args(["--seed", "1", "--faults", "40", "--runtimes", "2"])).await?;
    for seen in [
        "KillServer",
        "CutEngine",
        "Flood",
        "RestoreBackup",
        "Wipe",
        "Rewind",
        "actions interrupted",
        "by restart",
        "by migrate",
        "Passed",
    ] {
        assert_contains!(report, seen);
    }
    Ok(())
}
