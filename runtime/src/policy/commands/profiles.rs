//! What is known of common programs. The first pattern that matches wins.

use super::program::{Program, Word};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Only changes the shell's state.
    Instant,
    /// Never ends by itself.
    Server,
    /// Adds packages to the sandbox.
    Install,
    /// Other slow work of a package manager.
    Packages,
    Test,
    Build,
}

/// In a pattern, `a|b` is either word.
#[rustfmt::skip]
const KINDS: &[(Kind, &[&str])] = &[
    (Kind::Instant, &["cd|pushd|popd|export|unset|set|umask|alias|true|:"]),
    (Kind::Server, &[
        "http.server|http-server|uvicorn|gunicorn|hypercorn|nodemon|redis-server|watch|jupyter-lab",
        "npm|pnpm|yarn|bun start|dev|serve|watch", "npm|pnpm|yarn|bun run start|dev|serve|watch",
        "flask|streamlit run", "manage.py|django-admin runserver", "jupyter lab|notebook", "rails server|s",
        "next|vite|fastapi dev", "mkdocs|hugo|jekyll|ng serve|server", "php -S", "tail -f|-F",
    ]),
    (Kind::Install, &[
        "pip|pipx|pipenv|poetry|pdm|gem|bundle|cargo|go|composer|brew|zypper install",
        "apt|apt-get|aptitude install|reinstall|build-dep|upgrade|dist-upgrade|full-upgrade",
        "npm|pnpm|yarn|bun install|i|ci|add", "apk|poetry|pdm|uv add", "uv sync", "uv pip|tool install|sync",
        "conda|mamba|micromamba install|create|update", "conda|mamba|micromamba env create|update",
        "dnf|yum|microdnf install|reinstall|groupinstall|upgrade", "composer require", "pacman -S|-Sy|-Syu",
    ]),
    (Kind::Packages, &[
        "apt|apt-get|apk|dnf|yum|npm|pnpm|cargo|composer|poetry|bundle update", "apt|apt-get remove|purge|autoremove",
        "pip download|wheel|uninstall", "poetry|uv lock", "cargo fetch", "go get", "go mod download|tidy", "npx",
    ]),
    (Kind::Test, &[
        "pytest|py.test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest", "cargo nextest|bench",
        "cargo|go|npm|pnpm|yarn|bun|dotnet|mix|swift|manage.py test", "npm|pnpm|yarn|bun run test",
    ]),
    (Kind::Build, &[
        "make|gmake|ninja|cmake|meson|bazel|mvn|mvnw|gradle|gradlew|sbt|configure|tsc|webpack",
        "cargo|go|docker|podman|dotnet|swift|pnpm|yarn|next|vite|setup.py build", "cargo check|clippy|doc",
        "npm|pnpm|yarn|bun run build",
    ]),
];

/// Installs that may ask a question: the flag that stops them, then its other spellings.
const FLAGS: &[(&str, &[&str])] = &[
    ("pip install", &["--no-input"]),
    ("apt|apt-get install|reinstall|build-dep", &["-y", "--yes", "--assume-yes", "--assume-no"]),
    ("npx", &["--yes", "-y", "--no"]),
    ("conda|mamba|micromamba install|create", &["-y", "--yes"]),
    ("dnf|yum install|reinstall|groupinstall", &["-y", "--assumeyes", "--assumeno"]),
    ("apk add", &["--no-interactive"]),
];

impl Kind {
    pub fn advice(self) -> Option<&'static str> {
        match self {
            Self::Instant => None,
            Self::Server => {
                Some("This command does not end by itself. Interrupt it, and use `job_start` to keep it going.")
            }
            Self::Install | Self::Packages => Some(
                "Stopping a package manager can leave packages half installed. If it is silent, check the network.",
            ),
            Self::Test => Some("To hear back sooner, run fewer tests, or stop at the first failure."),
            Self::Build => Some("A long build can run with `job_start` while the shell does other work."),
        }
    }
}

pub fn kind(program: &Program) -> Option<Kind> {
    // Alone, `yarn` means `yarn install`.
    if program.is_bare("yarn") {
        return Some(Kind::Install);
    }
    let known = KINDS.iter().find(|(_, patterns)| patterns.iter().any(|pattern| program.matches(pattern).is_some()));
    known.map(|(kind, _)| *kind)
}

/// The non-interactive flag that an install lacks, and the word that it can follow.
pub fn missing_flag(program: &Program) -> Option<(&Word, &'static str)> {
    let (word, flags) = FLAGS.iter().find_map(|(pattern, flags)| Some((program.matches(pattern)?, *flags)))?;
    let given = flags.iter().any(|flag| program.matches(&format!("{} {flag}", program.name())).is_some());
    Some((word, *flags.first().filter(|_| !given)?))
}
