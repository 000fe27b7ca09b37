//! A folder as a tar, in the same way in a sandbox and on a client's machine: with modes, links of both kinds and holes.
//! Sockets, FIFOs and devices are left out.

mod pack;
mod sparse;
mod unpack;

pub use self::{
    pack::Packer,
    unpack::{Failure, unpack},
};
