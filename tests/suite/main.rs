//! Black-box tests of the real binary, one module a topic.
//!
//! A test that needs Docker has `docker` in its path, so that `tests/run` can leave it out and name it.

mod actions;
