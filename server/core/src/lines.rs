//! Reads a pipe that has a JSON value on each line. The guest is not trusted, so a line's length is bounded.

use std::io;

use futures::{Stream, StreamExt, TryStreamExt};
use lifeboat_protocol::{Code, Error, Result, limits::PIPE_CHUNK_BYTES};
use lifeboat_runtime::Pipe;
use serde::de::DeserializeOwned;
use tokio_util::{
    codec::{FramedRead, LinesCodec, LinesCodecError},
    io::StreamReader,
};

pub fn of<T: DeserializeOwned>(pipe: Pipe) -> impl Stream<Item = Result<T>> + Send + Unpin + use<T> {
    let bytes = StreamReader::new(pipe.reader.map_err(io::Error::other));
    FramedRead::new(bytes, LinesCodec::new_with_max_length(PIPE_CHUNK_BYTES)).map(|line| match line {
        Ok(line) => serde_json::from_str(&line).map_err(nonsense),
        Err(LinesCodecError::Io(error)) => Err(error.downcast::<Error>().unwrap_or_else(nonsense)),
        Err(error) => Err(nonsense(error)),
    })
}

fn nonsense(fault: impl std::fmt::Display) -> Error {
    Code::IoError.because(format!("the sandbox sent what cannot be read: {fault}"))
}
