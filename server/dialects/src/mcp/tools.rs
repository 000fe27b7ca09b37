//! The tools. Each is named after its action, so that the advice in an action's errors holds here too.

use lifeboat_protocol::{Action, Code, Result};
use rmcp::model::ToolAnnotations;
use serde_json::{Map, Value, json};

/// About 8,000 tokens: the result goes straight into a model's context.
const OUTPUT_BYTES: usize = 32 * 1024;
const OUTPUT_LIMIT: &str = "max_output_bytes";

pub struct Tool {
    pub name: &'static str,
    description: &'static str,
    only_reads: bool,
    required: &'static [Field],
    optional: &'static [Field],
}

/// A name, a JSON type and a description.
type Field = (&'static str, &'static str, &'static str);

const SHELL: Field = ("shell", "string", "The shell's name. Different shells work side by side. Default: `default`.");
const WAIT: Field = ("timeout", "number", "Seconds to wait. Default: 30.");
const LIMIT: Field = (OUTPUT_LIMIT, "integer", "Longer output is cut. Default: 32768.");
const FILE: Field = ("path", "string", "The file, absolute or from the working directory.");
const FOLDER: Field = ("path", "string", "The folder. Default: the working directory.");
const JOB: Field = ("job", "string", "The job's name.");

pub const ALL: &[Tool] = &[
    Tool {
        name: "run",
        description: "Run a command in a persistent bash. The directory, variables and functions carry over to the \
            next command. Gives stdout and stderr together, and the exit code. A command that asks for input, or that \
            runs for long with no `timeout`, is left running for `input`, `poll` and `interrupt`. Start a server with \
            `job_start` instead.",
        only_reads: false,
        required: &[("command", "string", "Any number of lines of shell.")],
        optional: &[("timeout", "number", "Stop the command after this many seconds."), SHELL, LIMIT],
    },
    Tool {
        name: "input",
        description: "Type into the command that `run` left running, then wait for its end or its next prompt.",
        only_reads: false,
        required: &[("text", "string", "Typed as it is: end it with a newline to press Enter.")],
        optional: &[WAIT, SHELL, LIMIT],
    },
    Tool {
        name: "poll",
        description: "Wait for the end or the next prompt of the command that `run` left running, and get its new output.",
        only_reads: true,
        required: &[],
        optional: &[WAIT, SHELL, LIMIT],
    },
    Tool {
        name: "interrupt",
        description: "Stop the command that is running in a shell. The shell keeps its state.",
        only_reads: false,
        required: &[],
        optional: &[SHELL, LIMIT],
    },
    Tool {
        name: "read",
        description: "Read a text file, or some of its lines.",
        only_reads: true,
        required: &[FILE],
        optional: &[
            ("start_line", "integer", "The first line, counted from 1."),
            ("end_line", "integer", "The last line."),
            LIMIT,
        ],
    },
    Tool {
        name: "write",
        description: "Create or replace a text file, with its parent folders. To change a part of one, use `edit`.",
        only_reads: false,
        required: &[FILE, ("content", "string", "The whole text of the file.")],
        optional: &[],
    },
    Tool {
        name: "edit",
        description: "Replace text in a file, and change nothing else in it.",
        only_reads: false,
        required: &[
            FILE,
            ("old", "string", "The exact text to replace. It must occur once, so include enough around it."),
            ("new", "string", "What takes its place."),
        ],
        optional: &[("replace_all", "boolean", "Replace every occurrence.")],
    },
    Tool {
        name: "undo",
        description: "Take back the latest `write` or `edit` of a file.",
        only_reads: false,
        required: &[FILE],
        optional: &[],
    },
    Tool {
        name: "list",
        description: "List the files and folders in a folder.",
        only_reads: true,
        required: &[],
        optional: &[
            FOLDER,
            ("depth", "integer", "Levels to descend. Default: 1."),
            ("skip_hidden", "boolean", "Leave out names that start with a dot."),
        ],
    },
    Tool {
        name: "glob",
        description: "Find files by name.",
        only_reads: true,
        required: &[("pattern", "string", "Such as `**/*.py`. `*` stays in one folder, and `**` crosses them.")],
        optional: &[FOLDER],
    },
    Tool {
        name: "grep",
        description: "Find lines in files, as `file:line:text`. Binary files and what `.gitignore` names are skipped.",
        only_reads: true,
        required: &[("pattern", "string", "A regular expression, without look-around.")],
        optional: &[
            FOLDER,
            ("glob", "string", "Search only the files that match this, such as `*.rs`."),
            ("ignore_case", "boolean", "Match either letter case."),
        ],
    },
    Tool {
        name: "python",
        description: "Run Python in a persistent interpreter, like a notebook's cell. Variables carry over. Gives what \
            it prints, the value of its last expression, and matplotlib's figures as images.",
        only_reads: false,
        required: &[("code", "string", "The cell.")],
        optional: &[("timeout", "number", "Interrupt it after this many seconds; the variables are kept."), LIMIT],
    },
    Tool {
        name: "job_start",
        description: "Start a shell command in the background, such as a server or a long build, and return at once. \
            It has no input, and does not share the state of `run`'s shell.",
        only_reads: false,
        required: &[("command", "string", "The shell command.")],
        optional: &[
            ("job", "string", "A name for it. Default: one is made up."),
            ("cwd", "string", "Where it starts. Default: the working directory."),
            ("restart", "boolean", "Start it again if the container has to be recovered."),
        ],
    },
    Tool {
        name: "job_list",
        description: "List the background jobs, with their status.",
        only_reads: true,
        required: &[],
        optional: &[],
    },
    Tool {
        name: "job_output",
        description: "Read what a background job has printed.",
        only_reads: true,
        required: &[JOB],
        optional: &[("offset", "integer", "Where to go on from, as an earlier result said. Default: 0."), LIMIT],
    },
    Tool {
        name: "job_wait",
        description: "Wait for a background job to end. Gives its exit code and the end of its output.",
        only_reads: true,
        required: &[JOB],
        optional: &[("timeout", "number", "Stop waiting after this many seconds; the job goes on. Default: no limit.")],
    },
    Tool {
        name: "job_stop",
        description: "Stop a background job and its children: SIGTERM, then SIGKILL.",
        only_reads: false,
        required: &[JOB],
        optional: &[("timeout", "number", "Seconds between the two signals. Default: 5.")],
    },
];

impl Tool {
    fn fields(&self) -> impl Iterator<Item = &Field> {
        self.required.iter().chain(self.optional)
    }

    pub fn offered(&self) -> rmcp::model::Tool {
        let property = |(name, kind, description): &Field| (*name, json!({"type": kind, "description": description}));
        let schema = [
            ("type", "object".into()),
            ("properties", Value::from_iter(self.fields().map(property))),
            ("required", Value::from_iter(self.required.iter().map(|(name, ..)| *name))),
            ("additionalProperties", false.into()),
        ];
        let schema = Map::from_iter(schema.map(|(key, value)| (key.to_owned(), value)));
        rmcp::model::Tool::new(self.name, self.description, schema)
            .with_annotations(ToolAnnotations::new().read_only(self.only_reads))
    }

    pub fn action(&self, mut arguments: Map<String, Value>) -> Result<Action> {
        let takes = |name: &str| self.fields().any(|(known, ..)| *known == name);
        // Models in a strict mode send null for what they leave out.
        arguments.retain(|_, value| !value.is_null());
        if let Some(unknown) = arguments.keys().find(|name| !takes(name)) {
            return Err(Code::InvalidRequest.because(format!("`{}` has no argument `{unknown}`", self.name)));
        }
        if takes(OUTPUT_LIMIT) {
            arguments.entry(OUTPUT_LIMIT).or_insert(OUTPUT_BYTES.into());
        }
        arguments.insert("kind".to_owned(), self.name.into());
        Action::from_json(arguments.into())
    }
}
