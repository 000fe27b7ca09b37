//! Progress bars, on stderr. They are drawn only on a terminal, and are wiped when they are dropped.

use std::{sync::LazyLock, time::Duration};

use futures::{Stream, TryStreamExt};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::one_line;

const TICK: Duration = Duration::from_millis(100);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// So that a bar is not drawn over other output.
pub fn suspended<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants").progress_chars("=> ")
}

fn bar(template: &str, doing: &str, length: Option<u64>) -> ProgressBar {
    let bar = BARS.add(ProgressBar::no_length()).with_style(style(template)).with_prefix(one_line(doing));
    length.into_iter().for_each(|length| bar.set_length(length));
    if !bar.is_hidden() {
        bar.enable_steady_tick(TICK);
    }
    bar
}

pub fn spinner(doing: &str) -> ProgressBar {
    bar("{spinner} {prefix} {elapsed} {wide_msg}", doing, None)
}

pub fn bytes_bar(doing: &str, length: Option<u64>) -> ProgressBar {
    match length {
        Some(_) => bar("{prefix} [{wide_bar}] {bytes} of {total_bytes}, {bytes_per_sec}", doing, length),
        None => bar("{spinner} {prefix} {bytes}, {bytes_per_sec}", doing, None),
    }
}

/// Moves `bar` on as the chunks pass.
pub fn counted<E>(
    bar: ProgressBar,
    chunks: impl Stream<Item = Result<bytes::Bytes, E>>,
) -> impl Stream<Item = Result<bytes::Bytes, E>> {
    chunks.inspect_ok(move |chunk| bar.inc(chunk.len() as u64))
}

/// Turns a spinner into a bar, once it is known how many steps there are.
pub fn show_steps(bar: &ProgressBar, step: u64, steps: u64) {
    bar.set_style(style("{prefix} [{wide_bar}] step {pos} of {len}, {elapsed}"));
    bar.set_length(steps);
    bar.set_position(step);
}
