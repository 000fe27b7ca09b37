//! Makes a unit test, which can reach a private parser, a target for libFuzzer. Its name must start with `fuzz_`.
//!
//! As a plain test it tries every start and every end of each example. Under `tests/fuzz/parsers`, the inputs come over
//! standard input from `driver.c`, which runs libFuzzer in the same process.

use std::{
    fs,
    io::{self, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
};

/// `check` panics on a finding.
pub fn bytes(examples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8])) {
    let examples = Vec::from_iter(examples.iter().map(AsRef::as_ref));
    if let Some(corpus) = std::env::var_os("LIFEBOAT_FUZZ_CORPUS") {
        return serve_driver(corpus.as_ref(), &examples, check).expect("the driver has gone");
    }
    for example in examples {
        for cut in 0..=example.len() {
            check(&example[..cut]);
            check(&example[cut..]);
        }
    }
}

pub fn text(examples: &[&str], mut check: impl FnMut(&str)) {
    bytes(examples, |input| check(&String::from_utf8_lossy(input)));
}

/// Asks with one byte for each input, which comes with its length before it.
fn serve_driver(corpus: &Path, examples: &[&[u8]], mut check: impl FnMut(&[u8])) -> io::Result<()> {
    for (number, example) in examples.iter().enumerate() {
        fs::write(corpus.join(format!("example-{number}")), example)?;
    }
    let mut driver = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        let mut length = [0; size_of::<usize>()];
        driver.write_all(&[0])?;
        driver.read_exact(&mut length)?;
        let mut input = vec![0; usize::from_ne_bytes(length)];
        driver.read_exact(&mut input)?;
        check(&input);
    }
}
