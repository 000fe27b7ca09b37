//! The `browse` and `browse_interactive` actions.

use lifeboat_core::{steps::Steps, wording};
use lifeboat_protocol::{
    Action, Result,
    action::Browser,
    browser::{BrowserStep, BrowserTabs},
};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    browser_calls,
    observation::{Extras, Observed},
};

#[derive(Deserialize, ToSchema)]
#[schema(as = v0::Visit)]
pub struct Visit {
    url: String,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v0::Interaction)]
pub struct Interaction {
    /// BrowserGym's calls, in Python's syntax.
    browser_actions: String,
}

pub async fn visit(steps: &mut Steps, Visit { url }: Visit, timeout: f64) -> Result<Observed> {
    let taken = vec![
        BrowserStep::Navigate { url: url.clone(), new_tab: false },
        BrowserStep::Content { links: true, start: 0 },
    ];
    browse(steps, "browse", format!("goto({url:?})"), taken, timeout).await
}

pub async fn interact(
    steps: &mut Steps,
    Interaction { browser_actions }: Interaction,
    timeout: f64,
) -> Result<Observed> {
    match browser_calls::parse(&browser_actions) {
        Ok(taken) => {
            browse(steps, "browse_interactive", browser_actions, [taken, vec![BrowserStep::Tree]].concat(), timeout)
                .await
        }
        Err(why) => Ok(Observed::error(format!("No browser action was taken: {why}"))),
    }
}

async fn browse(
    steps: &mut Steps,
    kind: &'static str,
    code: String,
    taken: Vec<BrowserStep>,
    timeout: f64,
) -> Result<Observed> {
    let outcome = steps
        .seen("browse", Action::Browser(Browser { steps: taken, screenshot: true, timeout: Some(timeout) }))
        .await?;
    let failure = outcome.error.as_ref().map(|error| error.message.clone());
    let Some(BrowserTabs { tabs, current }) =
        outcome.result.as_ref().and_then(|tabs| BrowserTabs::deserialize(tabs).ok())
    else {
        return Ok(Observed::error(format!("{}Browsing failed: {}", steps.take_notice(), failure.unwrap_or_default())));
    };
    let url = tabs.get(current).map(|tab| tab.url.clone()).unwrap_or_default();
    let facts = [format!("Current URL: {url}")]
        .into_iter()
        .chain(failure.iter().map(|why| format!("The action failed: {why}")));
    let content = format!(
        "{}{}{}",
        steps.take_notice(),
        wording::bracketed(facts.chain(wording::remarks(&outcome))),
        outcome.output
    );
    let message = format!("Visited {url}");
    let extras = Extras::Browse {
        url,
        trigger_by_action: kind,
        screenshot: outcome
            .images
            .iter()
            .map(|image| format!("data:{};base64,{}", image.media_type, image.data))
            .collect(),
        open_pages_urls: tabs.into_iter().map(|tab| tab.url).collect(),
        active_page_index: current,
        last_browser_action: code,
        error: failure.is_some(),
        last_browser_action_error: failure.unwrap_or_default(),
    };
    Ok(Observed::new(extras, content, message))
}
