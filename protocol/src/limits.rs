//! The bounds on what a caller or a guest may send. `docs/limits.md` lists them.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A JSON body. Fits 50 MiB of stdin as base64.
pub const JSON_BODY_BYTES: usize = 72 * MIB;
/// One upload of a file or an archive. It is streamed, so this guards only the disk.
pub const UPLOAD_BYTES: u64 = 16 << 30;
/// A `run` command, typed text or a Python cell.
pub const COMMAND_BYTES: usize = 4 * MIB;
/// A command that is passed to a shell as one argument, as a job's is: Linux's limit, less the final NUL.
pub const ARGUMENT_BYTES: usize = 128 * KIB - 1;
/// One `process_input`, as base64.
pub const PROCESS_INPUT_BYTES: usize = 4 * MIB;
/// A shell's, job's, label's or secret's name.
pub const NAME_BYTES: usize = 128;
/// Linux's `PATH_MAX`.
pub const PATH_BYTES: usize = 4096;
/// Patterns in `expect`. The guest's one thread compiles them, and runs each over every piece of output.
pub const PATTERNS: usize = 64;
/// Any timeout: a week.
pub const TIMEOUT_SECONDS: f64 = 604_800.0;
/// Output in an observation unless it asks otherwise. Split between head and tail: a build prints its plan first and
/// its failure last.
pub const DEFAULT_OUTPUT_BYTES: usize = 256 * KIB;
/// The most that `max_output_bytes` may ask for, for each stream.
pub const MAX_OUTPUT_BYTES: usize = 64 * MIB;
/// Entries or matching lines of a `list`, `glob` or `grep`. A caller who gets this many needs a narrower question.
pub const DEFAULT_RESULTS: usize = 2000;
/// The most that a `list`'s `limit` may ask for.
pub const MAX_RESULTS: usize = 50_000;
/// A longer `content` or `stdin` goes to the guest in pieces, which it keeps on disk.
pub const INLINE_PAYLOAD_BYTES: usize = 256 * KIB;
/// One frame between the server and a guest.
pub const FRAME_BYTES: usize = 256 * MIB;
/// Bytes that either end of a pipe may send before the other grants more.
pub const PIPE_WINDOW_BYTES: usize = 2 * MIB;
/// One data frame of a pipe: small enough that an action never waits long behind a transfer.
pub const PIPE_CHUNK_BYTES: usize = 128 * KIB;
/// Entries in a runtime's `env`, `labels`, `persist` or `mcp_servers`.
pub const MAP_ENTRIES: usize = 256;
/// Warm pools that callers name.
pub const POOLS: usize = 100;
/// Services of one project. Each has an address in a network of 64.
pub const SERVICES: usize = 32;
/// Networks of one project.
pub const NETWORKS: usize = 16;
/// A runtime's `container`, as JSON.
pub const CONTAINER_OPTIONS_BYTES: usize = MIB;
/// Terminals, previews' connections and transfers of one runtime, past which no more of the first two are opened.
pub const OPEN_PIPES: usize = 256;
/// In one `browser` action.
pub const BROWSER_STEPS: usize = 100;
