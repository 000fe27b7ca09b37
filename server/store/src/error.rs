//! The one kind of error that a database gives.

use lifeboat_protocol::{Code, Error};

pub fn failed(error: impl std::fmt::Display) -> Error {
    Code::StoreFailed.because(error)
}
