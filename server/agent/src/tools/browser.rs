//! The `browser_…` tools. Each is one step of the `browser` action.

use lifeboat_protocol::{
    Action, Result,
    action::Browser,
    agent::{Answer, BrowserTool},
    browser::{BrowserStep, BrowserStorage},
};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    arguments::{self, Fields},
    context::{CallContext, MAIN},
    schema::definition as define,
};

const SCROLL_PIXELS: f64 = 500.0;

/// It serialises as the call's arguments.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Arguments {
    shown: Value,
    #[serde(skip)]
    action: Browser,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Navigate {
    url: String,
    #[serde(default)]
    new_tab: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GetState {
    #[serde(default)]
    include_screenshot: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Click {
    /// From `browser_get_state`.
    index: u64,
    /// Open a link in a new tab.
    #[serde(default)]
    new_tab: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Type {
    /// From `browser_get_state`.
    index: u64,
    text: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GetContent {
    /// Also give the links' addresses.
    #[serde(default)]
    extract_links: bool,
    #[serde(default)]
    start_from_char: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Scroll {
    #[serde(default)]
    #[schemars(!default)]
    direction: Direction,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Direction {
    Up,
    #[default]
    Down,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OfTab {
    /// From `browser_list_tabs`.
    tab_id: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SetStorage {
    /// As `browser_get_storage` gives it.
    #[schemars(with = "Map<String, Value>")]
    storage_state: BrowserStorage,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Nothing {}

pub fn definition(tool: BrowserTool) -> Tool {
    match tool {
        BrowserTool::Navigate => define::<Navigate>(
            "browser_navigate",
            "Open an address in the sandbox's browser. It reaches the sandbox's own servers at localhost.",
        ),
        BrowserTool::GetState => define::<GetState>(
            "browser_get_state",
            "List the page's links, buttons and fields that are in or near view, each with its index. Call it again \
             after the page has changed.",
        ),
        BrowserTool::Click => define::<Click>("browser_click", "Click an element."),
        BrowserTool::Type => define::<Type>(
            "browser_type",
            "Replace what a field holds, or choose an option of a `select`. A line end after the text presses Enter.",
        ),
        BrowserTool::GetContent => define::<GetContent>("browser_get_content", "Read the page's text, as Markdown."),
        BrowserTool::Scroll => define::<Scroll>("browser_scroll", "Scroll the page by most of a screen."),
        BrowserTool::GoBack => define::<Nothing>("browser_go_back", "Go back to the tab's previous page."),
        BrowserTool::ListTabs => define::<Nothing>("browser_list_tabs", "List the open tabs."),
        BrowserTool::SwitchTab => define::<OfTab>("browser_switch_tab", "Show another tab."),
        BrowserTool::CloseTab => define::<OfTab>("browser_close_tab", "Close a tab."),
        BrowserTool::GetStorage => {
            define::<Nothing>("browser_get_storage", "Get the cookies, and the storage of the pages that were shown.")
        }
        BrowserTool::SetStorage => define::<SetStorage>("browser_set_storage", "Add cookies and pages' storage."),
    }
}

fn read<T>(fields: Fields, action: impl FnOnce(T) -> Browser) -> Result<Arguments, String>
where
    T: Serialize + DeserializeOwned + JsonSchema,
{
    let call: T = arguments::read(fields)?;
    Ok(Arguments { shown: json!(call), action: action(call) })
}

pub fn parse(tool: BrowserTool, fields: Fields) -> Result<Arguments, String> {
    let step = |step| Browser { steps: vec![step], ..Browser::default() };
    match tool {
        BrowserTool::Navigate => read(fields, |Navigate { url, new_tab }| step(BrowserStep::Navigate { url, new_tab })),
        BrowserTool::GetState => {
            read(fields, |call: GetState| Browser { screenshot: call.include_screenshot, ..step(BrowserStep::State) })
        }
        BrowserTool::Click => read(fields, |Click { index, new_tab }| {
            let modifiers = Vec::from_iter(new_tab.then(|| "Control".to_owned()));
            step(BrowserStep::Click { element: index, button: Default::default(), double: false, modifiers })
        }),
        BrowserTool::Type => read(fields, |Type { index, text }| {
            let line = text.strip_suffix('\n');
            let mut action = step(BrowserStep::Type { element: index, text: line.unwrap_or(&text).to_owned() });
            action.steps.extend(line.map(|_| BrowserStep::Press { element: None, key: "Enter".into() }));
            action
        }),
        BrowserTool::GetContent => read(fields, |call: GetContent| {
            step(BrowserStep::Content { links: call.extract_links, start: call.start_from_char })
        }),
        BrowserTool::Scroll => read(fields, |Scroll { direction }| {
            step(BrowserStep::Scroll {
                x: 0.0,
                y: if let Direction::Up = direction { -SCROLL_PIXELS } else { SCROLL_PIXELS },
            })
        }),
        BrowserTool::GoBack => read(fields, |Nothing {}| step(BrowserStep::Back)),
        BrowserTool::ListTabs => read(fields, |Nothing {}| step(BrowserStep::Tabs)),
        BrowserTool::SwitchTab => read(fields, |OfTab { tab_id }| step(BrowserStep::SwitchTab { tab: tab_id })),
        BrowserTool::CloseTab => read(fields, |OfTab { tab_id }| step(BrowserStep::CloseTab { tab: tab_id })),
        BrowserTool::GetStorage => read(fields, |Nothing {}| step(BrowserStep::Storage)),
        BrowserTool::SetStorage => {
            read(fields, |call: SetStorage| step(BrowserStep::SetStorage { storage: call.storage_state }))
        }
    }
}

pub async fn perform(context: &CallContext<'_>, call: Arguments) -> Result<Answer> {
    let observation = context.act(MAIN, Action::Browser(call.action)).await?;
    Ok(context.report(&observation, &observation.output, &()))
}
