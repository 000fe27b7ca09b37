//! Runs a suite that drives a real Python client, in a virtual environment of its own.

use std::{ffi::OsStr, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{Api, TestServer, binary, output, repository};

const SWITCH_POLL: Duration = Duration::from_millis(50);

/// The virtual environment for a requirements file of the checkout, made at first use.
pub async fn venv(requirements: &str) -> Result<PathBuf> {
    Ok(output(Command::new(repository("tests/venv")).arg(repository(requirements))).await?.into())
}

/// A command for a program of a virtual environment, which keeps out of the user's home and off the network.
pub fn python_command(venv: &std::path::Path, program: &str, home: &std::path::Path) -> Result<Command> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(std::iter::once(venv.join("bin")).chain(std::env::split_paths(&path)))?;
    let mut command = Command::new(venv.join("bin").join(program));
    command.current_dir(home).env("HOME", home).env("PATH", path).kill_on_drop(true).envs([
        ("TERM", "dumb"),
        ("DO_NOT_TRACK", "1"),
        ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
        ("NO_PROXY", "127.0.0.1,localhost"),
    ]);
    Ok(command)
}

/// All of the SDK's addresses, since it builds a missing one from E2B's own domain.
pub fn e2b_variables(server: &Api) -> [(&str, &str); 6] {
    [
        ("E2B_API_URL", &server.url),
        ("E2B_SANDBOX_URL", &server.url),
        ("E2B_VOLUME_API_URL", &server.url),
        ("E2B_DOMAIN", "localhost"),
        ("E2B_API_KEY", &server.key),
        ("E2B_VALIDATE_API_KEY", "false"),
    ]
}

/// `Pytest::new("swerex", &server).await?.run().await` runs `tests/clients/swerex/`.
///
/// The suite finds the server in `LIFEBOAT_URL` and `LIFEBOAT_API_KEY` and the program in `LIFEBOAT_BINARY`, and can
/// import from `tests/clients/` and `clients/python/`.
pub struct Pytest {
    command: Command,
    _home: TempDir,
}

impl Pytest {
    pub async fn new(name: &str, server: &Api) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let suite = format!("tests/clients/{name}");
        let mut command = python_command(&venv(&format!("{suite}/requirements.txt")).await?, "python", home.path())?;
        command.args(["-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider"]).arg(repository(suite));
        command.env("PYTHONPATH", std::env::join_paths(["tests/clients", "clients/python"].map(repository))?);
        command.env("LIFEBOAT_URL", &server.url).env("LIFEBOAT_API_KEY", &server.key).env("LIFEBOAT_BINARY", binary());
        Ok(Self { command, _home: home })
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// More for pytest, such as `["-k", "shell"]`.
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.command.args(arguments);
        self
    }

    /// Fails, with pytest's report, unless every test ran and passed.
    pub async fn run(mut self) -> Result<()> {
        let report = output(&mut self.command).await?;
        ensure!(!report.lines().any(|line| line.starts_with("SKIPPED")), "a test was skipped:\n{report}");
        Ok(())
    }

    /// The same, with the server kept dead for as long as the suite lets the file `LIFEBOAT_TEST_SWITCH` exist.
    pub async fn run_with_outages(self, server: &mut TestServer) -> Result<()> {
        let switch = server.directory().join("server-is-down");
        let until_exists = async |wanted| {
            while switch.exists() != wanted {
                tokio::time::sleep(SWITCH_POLL).await;
            }
        };
        let outages = async {
            loop {
                until_exists(true).await;
                server.kill().await?;
                until_exists(false).await;
                server.restart().await?;
            }
        };
        tokio::select! {
            passed = self.env("LIFEBOAT_TEST_SWITCH", &switch).run() => passed,
            failed = outages => failed,
        }
    }
}
