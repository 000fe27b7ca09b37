//! Decides whether a coding CLI has stopped on a provider's failure.
//!
//! A wrong yes types into someone's program, so three things must all hold:
//! 1. A line *opens* with an announcement. Code, diffs, test names and prose only mention one.
//! 2. Below that message there is nothing but advice, a menu about it, an idle prompt and its frame.
//! 3. The program does not say that it is retrying.

use jiff::{Timestamp, tz::TimeZone};

use super::{pattern, time, wording};
use crate::Failure;

/// Several screens. A failure further up than this has been followed by other output.
const TAIL_BYTES: usize = 32 * 1024;
/// Room for a pretty-printed JSON error. An unclosed bracket must not swallow the screen.
const MESSAGE_LINES: usize = 60;
/// A shorter line was ended by the program, not by the terminal's edge.
const WRAPPED_CHARS: usize = 56;

const MARKERS: &str = "■⎿✕✗✖✘×❌⚠\u{fe0f}⚡⛔🚫ℹ●⏺•└!";

pattern! {
    /// What may stand before an announcement: a time stamp, a program's name, a log level.
    PREFIX = concat!(
        r"^(?:\[[a-z0-9 :.,_+-]{1,32}\]:? *|\d{4}-\d\d-\d\d[t ][0-9:.,z]+ +|\d\d:\d\d:\d\d +",
        r"|(?:error|fatal|warning|sorry|错误)[:：,]? *|\[)*",
    )
}
pattern! {
    /// Names the provider's API as the source, whatever the cause.
    LABEL =
    r"^(?:api|llm|model|provider|stream|openai|anthropic|gemini) (?:request |call |api )?(?:error|fail|returned)",
    r"^(?:request (?:failed|refused|rejected|too large)|unexpected status|exceeded retry limit|when talking to|from provider)",
    r"^(?:litellm|openai|anthropic|google|groq|mistralai)\.[a-z_.]+:",
    r"^(?:ai_)?(?:ratelimit|api[a-z]*|overloaded|retry|throttling|[a-z]*quota)(?:error|exception):",
    r"^(?:请求|调用|api ?(?:请求|调用)?)(?:失败|错误)",
    r#"^(?:http(?: error)?:? |code: |status:? )?(?:40[0-3]|429|5[02]\d)[ :(-]+(?:\{|too many|rate.?limit|overloaded|service unav|bad gate|gateway time|internal server|resource|payment req|you)"#,
    r#"^\{ ?"(?:type": ?")?error""#,
}
pattern! { ANNOUNCEMENT =
    r"^(?:[a-z0-9.-]+ ){0,3}(?:rate|usage|session|weekly|daily|monthly|hourly|\d+[ -]hour|opus|sonnet|plan|spend(?:ing)?|context|quota)[ -](?:limit|cap)s? (?:has been |was |is )?(?:hit|reached|exceeded)",
    r"^(?:you(?:['’]ve| have)? (?:hit|reached|exceeded|exhausted) (?:your|the|a) [^\n]{0,40}(?:limit|quota|capacity))",
    r"^(?:you(?:['’]re| are| have been|['’]ve been) (?:being )?(?:out of|rate.?limited)|rate.?limited\b|rate_limit_[a-z]+:|limit (?:hit|reached))",
    r"^(?:too many requests|quota (?:exceeded|exhausted)|resource[ _](?:has been )?exhausted|this request would exceed)",
    r"^(?:(?:the |our |selected )?(?:model|api|server|service|provider|engine)s? (?:is|are) (?:currently |temporarily )?)(?:overloaded|at capacity|unavailable)",
    r"^(?:overloaded(?:_error|$|[.:,])|service unavailable|we['’]re (?:currently )?experiencing high|repeated 529)",
    r"^(?:stream disconnected|connection (?:error|failed|reset|closed|lost)|request timed out|network error|unable to connect to api)",
    r"^(?:response stalled|stream idle timeout|no response from api|server is temporarily limiting)",
    r"^(?:fetch failed|socket hang up|read econnreset|(?:model|api|server|service|provider) overloaded|out of credits)",
    r"^(?:rate[ _]limit[ _](?:error|exceeded)|your [a-z0-9 -]{0,24}(?:limit|quota) (?:has been|is|was) (?:reached|exceeded|exhausted|used))",
    r"^(?:(?:your )?credit balance (?:is )?too low|insufficient (?:balance|credit|quota)|(?:invalid|incorrect) api key|oauth token)",
    r"^(?:prompt is too long|context (?:window|length) exceeded|your input exceeds|[a-z]+ ran out of room)",
    r"^(?:您的?|你的?|当前|账户|账号|api|该模型| )*(?:已达到?.{0,20}(?:上限|限额|限制)|余额不足|请求过于频繁|请求频率|并发数过高|服务器?繁忙)",
}
pattern! {
    /// An announcement only if a time follows: a certificate expires too, so the subject must be an allowance.
    RESET_NOTICE =
    r"^(?:[a-z0-9-]+ ){0,3}(?:limit|quota|window|usage|access|allowance)s? (?:will )?(?:be )?(?:reset|expire|renew|refresh)",
    r"^(?:rate|usage|session|daily|weekly) limit ?[:.,;·-]",
    r"^(?:please )?try again (?:at|in|after|on) ",
    r"^(?:您的?|你的?|当前|使用)*(?:限额|额度|配额)",
}
pattern! {
    /// Prose about a limit, a test's verdict, code, and the limits of other services.
    NOT_THE_PROVIDER =
    r"^(?:[a-z]+ ){0,2}(?:i|if|when|once|on|an?|no|test|tests|testing|it|should|returns?|raises?|handles?|handled|handling|add|added|fix|fixed|simulated?|expected|ok|pass|passed|echo|print)\b",
    r"^(?:- |\d+ +[+-])|\.\.\. ?(?:ok|failed)$|\b(?:passed|skipped)\b|\(\d+ ?ms\)$|;$",
    r"(?:hit|reached|exceeded) (?:errors?|handling|handler|responses?|cases?|tests?|messages?|path|is|returns)\b",
    r"api rate limit exceeded for|pull rate limit|api\.github\.com|registry\.",
}
pattern! { RETRYING =
    r"(?:retrying|reconnecting) ?(?:in\b|after|attempt|now|with|automatically|\.\.|…|\(|\d|$)",
    r"attempt #?\d+ ?(?:/|of)|will (?:automatically )?retry|auto-?retry|(?:switching|switched|falling back) to",
    r"continuing automatically|正在重[试连]|自动重试",
}
pattern! { ADVICE =
    r"^(?:please |to (?:increase|continue|get) |try again|upgrade|contact |visit |see |check your|learn more|for more |or )",
    r"^(?:/[a-z-]+ |https?://|request[ _]id|details:|retry.after|the api provider|resets? |(?:limit|quota|access)s? )",
    r"^(?:you can |your (?:limit|quota|usage)|(?:type|press|run) .{0,20}(?:retry|continue|enter|/[a-z]+)|请)",
    r"^[✻✽✶*] [a-zé]+ed for \d|^the response above may be incomplete",
}
pattern! { DANGLING = r"(?:\b(?:at|in|on|after|again|try|resets?|will|until|and|or|to|your|the|error:?)|[,·:(/在于])$" }
pattern! {
    /// The program's own next step, or something that was typed to it.
    ACTIVITY = r"^[⏺●✦•✓✔>›❯$] "
}
pattern! { IDLE_PROMPT = concat!(
    r#"^(?:[a-z-]{0,16} ?>{1,3}|[›❯»▌]) *(?:[█▌_]|try ".*|type your message.*|ask .*anything.*|explain this codebase"#,
    r"|summarize recent commits|implement \{feature\}|.*@filename|run /review on .*|use /skills .*)?$",
) }
pattern! { FOOTER =
    r"for shortcuts|context left|(?:ctrl|shift|alt|⌃) ?\+|⏎|no sandbox|bypass permissions|accept edits|% (?:left|used)",
    r"^(?:~/|gpt-|using:? \d)",
}
pattern! {
    /// What a CLI offers at a limit. Any other menu, such as one that asks for a permission, is the program at work.
    MENU_OPENING =
    r"^[❯>] /(?:rate-limit-options|usage-credits|extra-usage)$|^what do you want to do\?$|^approaching rate limits$",
    r"^[❯›>●] 1\. (?:stop and wait|keep trying|switch to|upgrade|try again)",
}
pattern! { OPTION = r"^(?:[❯›>●] )?\d\. " }
pattern! { MENU_TEXT = r"^switch to .*\?$|^\(no content\)$|\b(?:enter|esc) to (?:confirm|select|cancel|go back|dismiss)" }
pattern! {
    /// Escape closes such a menu, or else Enter takes a choice that costs nothing.
    HARMLESS = r"\besc to (?:cancel|go back|dismiss)|^[❯›>●] \d\. (?:stop and wait|keep trying)"
}
pattern! { BUSY = r"esc(?:ape)? (?:to )?(?:interrupt|cancel)" }
pattern! { STATUS = r"(?:error|status|code|http|rejected|failed|^)[^a-z0-9]{0,6}(4[0-2]\d|5[02]\d)\b" }

/// The message that the program has stopped on.
pub(crate) struct ShownFailure {
    pub failure: Failure,
    pub text: String,
    /// Tells the same message, printed again further down, from one that never left.
    pub line: usize,
    pub menu: Menu,
}

/// Typed text would be taken for a choice in an open menu, and some of its choices cost money.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Menu {
    Closed,
    Open,
    CanBeClosed,
}

/// The failure that a program has stopped on, if it has. `screen` is a rendered screen, or output with escape codes.
pub fn terminal(screen: &str, now: Timestamp, zone: &TimeZone) -> Option<Failure> {
    shown_failure(screen, now, zone).map(|shown| shown.failure)
}

pub(crate) fn shown_failure(screen: &str, now: Timestamp, zone: &TimeZone) -> Option<ShownFailure> {
    let screen = screen.trim_end();
    let tail = lifeboat_protocol::text::tail(screen, TAIL_BYTES);
    let plain = anstream::adapter::strip_str(tail).to_string().replace(['\u{a0}', '\u{202f}'], " ");
    let mut stopped: Option<Message> = None;
    for (number, raw) in plain.lines().enumerate() {
        let line = Line::new(raw);
        if !stopped.as_mut().is_some_and(|message| message.accepts(&line, now, zone)) {
            stopped = line.announces().then(|| Message::new(number, &line));
        }
    }
    let message = stopped?;
    let text = message.lines.join(" ");
    let lower = text.to_ascii_lowercase();
    if RETRYING.is_match(&lower) {
        return None;
    }
    // The edge of the screen may have cut between words or inside one. The later reading is never early.
    let readings = [&lower, &message.lines.concat().to_ascii_lowercase()].map(|text| time::stated(text, now, zone));
    let reset = readings.into_iter().flatten().max_by_key(|reset| reset.time());
    if reset.is_none() && message.needs_a_time {
        return None;
    }
    let status = STATUS.captures(&lower).and_then(|status| status[1].parse().ok());
    let class = wording::class_of(status, &lower, reset.is_some())?;
    let failure = Failure::new(class, &text).with_reset(reset);
    Some(ShownFailure { failure, text, line: message.first_line, menu: message.menu })
}

struct Line<'a> {
    /// Without its frame.
    whole: String,
    /// Without its marker too.
    text: &'a str,
    lower: String,
    marked: bool,
    rule: bool,
}

impl<'a> Line<'a> {
    fn new(raw: &'a str) -> Self {
        let frame = |c: char| matches!(c, '\u{2500}'..='\u{257f}' | '▀' | '▄');
        // A carriage return lets a spinner or a countdown overwrite the line.
        let shown = raw.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        let whole = shown.trim_matches(|c: char| c.is_whitespace() || frame(c) || c == '\u{feff}');
        let text = whole.trim_start_matches(|c: char| c == ' ' || MARKERS.contains(c));
        Self {
            whole: whole.to_ascii_lowercase(),
            text,
            lower: text.to_ascii_lowercase(),
            marked: text.len() < whole.len(),
            rule: whole.is_empty() && shown.contains(frame),
        }
    }

    fn opening(&self) -> &str {
        &self.lower[PREFIX.find(&self.lower).map_or(0, |prefix| prefix.end())..]
    }

    fn announces(&self) -> bool {
        let text = self.opening();
        let unlabelled = || ANNOUNCEMENT.is_match(text) || RESET_NOTICE.is_match(text);
        LABEL.is_match(text) || (unlabelled() && !NOT_THE_PROVIDER.is_match(text))
    }
}

/// How far down the screen has been read, below a message's first line.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    Message,
    Below,
    Menu,
    Prompt,
    /// Under the input box, where a CLI shows a status line of the user's choosing.
    StatusLine,
}

struct Message {
    first_line: usize,
    needs_a_time: bool,
    lines: Vec<String>,
    open_brackets: isize,
    place: Section,
    menu: Menu,
}

impl Message {
    fn new(first_line: usize, line: &Line) -> Self {
        let needs_a_time = !LABEL.is_match(line.opening()) && !ANNOUNCEMENT.is_match(line.opening());
        let mut message = Self {
            first_line,
            needs_a_time,
            lines: Vec::new(),
            open_brackets: 0,
            place: Section::Message,
            menu: Menu::Closed,
        };
        message.push(line);
        message
    }

    fn push(&mut self, line: &Line) {
        self.open_brackets += line.text.matches(['{', '[']).count() as isize;
        self.open_brackets -= line.text.matches(['}', ']']).count() as isize;
        self.lines.push(line.text.to_owned());
    }

    /// Whether the program is still stopped on this message, given the next line.
    fn accepts(&mut self, line: &Line, now: Timestamp, zone: &TimeZone) -> bool {
        let goes_on = self.place == Section::Menu && (OPTION.is_match(&line.whole) || MENU_TEXT.is_match(&line.lower));
        if goes_on || MENU_OPENING.is_match(&line.whole) {
            self.place = Section::Menu;
            if HARMLESS.is_match(&line.whole) {
                self.menu = Menu::CanBeClosed;
            } else if OPTION.is_match(&line.whole) {
                self.menu = self.menu.max(Menu::Open);
            }
            return true;
        }
        if BUSY.is_match(&line.lower) {
            return false;
        }
        self.place = match self.place {
            Section::Prompt if line.rule => Section::StatusLine,
            Section::Message if line.whole.is_empty() => Section::Below,
            place if line.whole.is_empty() => place,
            _ if IDLE_PROMPT.is_match(&line.whole) => {
                self.menu = Menu::Closed;
                Section::Prompt
            }
            Section::Message | Section::Below if self.goes_on_in(line, now, zone) => {
                self.push(line);
                Section::Message
            }
            _ if line.announces() || ACTIVITY.is_match(&line.whole) => return false,
            Section::StatusLine => Section::StatusLine,
            place if FOOTER.is_match(&line.lower) => place,
            _ => return false,
        };
        true
    }

    fn goes_on_in(&self, line: &Line, now: Timestamp, zone: &TimeZone) -> bool {
        let previous = self.lines.last().map_or("", String::as_str);
        if self.lines.len() >= MESSAGE_LINES || ACTIVITY.is_match(&line.whole) {
            return false;
        }
        if line.announces() {
            // A second sentence of the same message, unless it stands out or replaces the time.
            let timed = |text: &str| time::stated(&text.to_ascii_lowercase(), now, zone).is_some();
            let replaces = line.marked || RETRYING.is_match(&previous.to_ascii_lowercase()) || timed(previous);
            return self.place == Section::Message && !replaces && (timed(line.text) || ADVICE.is_match(&line.lower));
        }
        let cut = previous.chars().count() >= WRAPPED_CHARS && !previous.ends_with(['.', '!', ')', ']', '}', '。']);
        let mid_sentence = !line.text.starts_with(|c: char| c.is_ascii_uppercase()) || ends_a_time(&line.lower);
        let wrapped = (cut && mid_sentence) || DANGLING.is_match(&previous.to_ascii_lowercase());
        self.open_brackets > 0
            || ADVICE.is_match(&line.lower)
            || (self.place == Section::Message && !line.marked && (wrapped || ends_a_time(&line.lower)))
    }
}

fn ends_a_time(line: &str) -> bool {
    pattern! { REST_OF_TIME =
        r"^(?:\d[0-9:]* ?)?(?:[ap]m|utc|gmt|(?:second|minute|hour|day)s?)\b",
        r"^\((?:utc|[a-z_]+/[a-z_/]+)\)",
    }
    REST_OF_TIME.is_match(line)
}
