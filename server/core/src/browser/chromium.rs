//! One running browser: its tabs and its storage, and the steps that an action takes in it.

use std::{collections::HashMap, path::Path, time::Duration};

use lifeboat_protocol::{
    Result,
    browser::{BrowserStep, BrowserStorage, BrowserTabs, Cookie, OriginStorage, Tab},
    observation::Image,
};
use lifeboat_runtime::Pipe;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    devtools::{DOWNLOADS, DevTools, failed},
    page::Page,
};

const BLANK: &str = "about:blank";
const MOST_TABS: usize = 20;
/// Of a tab's id, which is what a model has to copy.
const TAB_ID_CHARACTERS: usize = 4;

/// What a browser is started again with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub urls: Vec<String>,
    pub current: usize,
    pub storage: BrowserStorage,
}

pub struct Chromium {
    pub devtools: DevTools,
    /// In the order of their opening, with whole ids.
    tabs: Vec<Tab>,
    current: String,
    /// By tab.
    sessions: HashMap<String, String>,
    /// Of each origin, as it was when that was last shown.
    origins: Vec<OriginStorage>,
}

fn short(id: &str) -> &str {
    id.get(id.len().saturating_sub(TAB_ID_CHARACTERS)..).unwrap_or(id)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn parse<T: serde::de::DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|error| failed(format!("Chromium's answer: {error}")))
}

/// An address as people type it.
fn with_scheme(url: &str) -> String {
    let url = url.trim();
    match Url::parse(url) {
        Ok(parsed) if parsed.has_authority() || ["about", "data"].contains(&parsed.scheme()) => url.to_owned(),
        _ if url.starts_with('/') => format!("file://{url}"),
        _ => format!("http://{url}"),
    }
}

impl Chromium {
    /// A tab that was open before is not waited for here.
    pub async fn start(pipe: Pipe, memory: &Memory) -> Result<Self> {
        let devtools = DevTools::over(pipe);
        let downloads = json!({"behavior": "allow", "downloadPath": DOWNLOADS, "eventsEnabled": true});
        devtools.call(None, "Browser.setDownloadBehavior", downloads).await?;
        let mut browser =
            Self { devtools, tabs: Vec::new(), current: String::new(), sessions: HashMap::new(), origins: Vec::new() };
        browser.look_at_tabs().await?;
        browser.set_storage(&memory.storage).await?;
        if let Some(first) = browser.tabs.first().map(|tab| tab.tab_id.clone()).filter(|_| !memory.urls.is_empty()) {
            for (index, url) in memory.urls.iter().enumerate() {
                let id = browser.open_tab(url).await?;
                if index <= memory.current {
                    browser.current = id;
                }
            }
            browser.close_tab(&first).await?;
        }
        Ok(browser)
    }

    async fn call(&self, method: &'static str, params: Value) -> Result<Value> {
        self.devtools.call(None, method, params).await
    }

    /// A tab that a page has opened becomes the current one, as it would for a person.
    async fn look_at_tabs(&mut self) -> Result<()> {
        let targets = self.call("Target.getTargets", json!({})).await?;
        let pages = targets["targetInfos"].as_array().into_iter().flatten().filter(|target| target["type"] == "page");
        let mut open: Vec<_> = pages
            .map(|it| Tab { tab_id: text(&it["targetId"]), url: text(&it["url"]), title: text(&it["title"]) })
            .collect();
        let place = |tab: &Tab| self.tabs.iter().position(|known| known.tab_id == tab.tab_id);
        open.sort_by_key(|tab| place(tab).unwrap_or(usize::MAX));
        let has_current = open.iter().any(|tab| tab.tab_id == self.current);
        let newest = open.last().filter(|tab| !has_current || place(tab).is_none()).map(|tab| tab.tab_id.clone());
        self.sessions.retain(|id, _| open.iter().any(|tab| tab.tab_id == *id));
        self.tabs = open;
        match newest {
            Some(id) => self.current = id,
            None if self.tabs.is_empty() => self.current = self.open_tab(BLANK).await?,
            None => {}
        }
        Ok(())
    }

    async fn open_tab(&mut self, url: &str) -> Result<String> {
        let id = text(&self.call("Target.createTarget", json!({"url": url})).await?["targetId"]);
        self.tabs.push(Tab { tab_id: id.clone(), url: url.to_owned(), title: String::new() });
        Ok(id)
    }

    /// Chromium answers before the tab is gone.
    async fn close_tab(&mut self, id: &str) -> Result<()> {
        if self.tabs.len() == 1 {
            self.open_tab(BLANK).await?;
        }
        self.call("Target.closeTarget", json!({"targetId": id})).await?;
        while self.tabs.iter().any(|tab| tab.tab_id == id) {
            tokio::time::sleep(Duration::from_millis(10)).await;
            self.look_at_tabs().await?;
        }
        Ok(())
    }

    fn tab_named(&self, name: &str) -> Result<String> {
        let tab = self.tabs.iter().find(|tab| short(&tab.tab_id).eq_ignore_ascii_case(name.trim()));
        tab.map(|tab| tab.tab_id.clone())
            .ok_or_else(|| failed(format!("there is no tab `{name}`; list the tabs again")))
    }

    async fn page_of(&mut self, id: String) -> Result<Page<'_>> {
        let known = self.sessions.get(&id).cloned();
        let session = match &known {
            Some(session) => session.clone(),
            None => {
                text(&self.call("Target.attachToTarget", json!({"targetId": id, "flatten": true})).await?["sessionId"])
            }
        };
        self.sessions.insert(id.clone(), session.clone());
        let page = Page { devtools: &self.devtools, id, session };
        if known.is_none() {
            page.call("Page.enable", json!({})).await?;
        }
        Ok(page)
    }

    pub async fn page(&mut self) -> Result<Page<'_>> {
        self.call("Target.activateTarget", json!({"targetId": self.current})).await?;
        self.page_of(self.current.clone()).await
    }

    pub fn tabs(&self) -> BrowserTabs {
        BrowserTabs {
            tabs: self.tabs.iter().map(|tab| Tab { tab_id: short(&tab.tab_id).to_owned(), ..tab.clone() }).collect(),
            current: self.tabs.iter().position(|tab| tab.tab_id == self.current).unwrap_or_default(),
        }
    }

    /// What came of it, in words or as JSON. Relative paths start at `working_dir`.
    pub async fn take(&mut self, step: &BrowserStep, working_dir: &str) -> Result<String> {
        self.look_at_tabs().await?;
        if step.only_looks() {
            return self.look(step).await;
        }
        let before = self.current.clone();
        self.act(step, working_dir).await?;
        let acted_in = self.current.clone();
        let settled = async { self.page().await?.settle().await }.await;
        self.look_at_tabs().await?;
        let has_closed_itself = self.tabs.iter().all(|tab| tab.tab_id != acted_in);
        let mut is_whole = has_closed_itself || settled?;
        if self.current != acted_in {
            is_whole = self.page().await?.settle().await?;
            self.look_at_tabs().await?;
        }
        let BrowserTabs { tabs, current } = self.tabs();
        let Some(Tab { tab_id, url, .. }) = tabs.get(current) else { return Ok(String::new()) };
        let moved = if self.current == before { String::new() } else { format!(" The tab {tab_id} is now shown.") };
        let stopped =
            if is_whole { "" } else { " It was still loading, and was stopped. What it had sent may have arrived." };
        Ok(format!("Done.{moved} The page is {url}{stopped}"))
    }

    async fn look(&mut self, step: &BrowserStep) -> Result<String> {
        Ok(match step {
            BrowserStep::State => {
                let mut state = self.page().await?.script("state", json!([])).await?;
                state["tabs"] = json!(self.tabs().tabs);
                state.to_string()
            }
            BrowserStep::Tree => text(&self.page().await?.script("tree", json!([])).await?),
            BrowserStep::Content { links, start } => {
                text(&self.page().await?.script("content", json!([links, start])).await?)
            }
            BrowserStep::Storage => json!(self.storage().await?).to_string(),
            BrowserStep::Wait { seconds } => {
                tokio::time::sleep(Duration::from_secs_f64(*seconds)).await;
                String::new()
            }
            _ => json!(self.tabs().tabs).to_string(),
        })
    }

    async fn act(&mut self, step: &BrowserStep, working_dir: &str) -> Result<()> {
        match step {
            BrowserStep::Navigate { new_tab: true, .. } if self.tabs.len() >= MOST_TABS => {
                return Err(failed(format!("{MOST_TABS} tabs are open; close one first")));
            }
            BrowserStep::Navigate { new_tab: true, .. } => self.current = self.open_tab(BLANK).await?,
            BrowserStep::SwitchTab { tab } => self.current = self.tab_named(tab)?,
            BrowserStep::CloseTab { tab } => self.close_tab(&self.tab_named(tab)?).await?,
            BrowserStep::SetStorage { storage } => self.set_storage(storage).await?,
            _ => {}
        }
        let page = self.page().await?;
        let script = async |function, arguments| page.script(function, arguments).await.map(drop);
        match step {
            BrowserStep::Navigate { url, .. } => page.navigate(&with_scheme(url)).await,
            BrowserStep::Back => page.go(-1).await,
            BrowserStep::Forward => page.go(1).await,
            BrowserStep::Click { element, button, double, modifiers } => {
                page.click(*element, *button, if *double { 2 } else { 1 }, modifiers).await
            }
            BrowserStep::Type { element, text } => page.type_into(*element, text).await,
            BrowserStep::Press { element, key } => {
                if let Some(element) = element {
                    script("focus", json!([element])).await?;
                }
                page.press(key).await
            }
            BrowserStep::Select { element, options } => script("select", json!([element, options])).await,
            BrowserStep::Hover { element } => page.hover(*element).await.map(drop),
            BrowserStep::Focus { element } => script("focus", json!([element])).await,
            BrowserStep::Drag { element, to } => page.drag(*element, *to).await,
            BrowserStep::Upload { element, paths } => {
                let absolute = |path| Path::new(working_dir).join(path).display().to_string();
                page.upload(*element, paths.iter().map(absolute).collect()).await
            }
            BrowserStep::Scroll { x, y } => script("scroll", json!([x, y])).await,
            _ => Ok(()),
        }
    }

    pub async fn screenshot(&mut self) -> Result<Image> {
        let shot = self.page().await?.call("Page.captureScreenshot", json!({"format": "png"})).await?;
        Ok(Image { media_type: "image/png".into(), data: text(&shot["data"]) })
    }

    async fn storage(&mut self) -> Result<BrowserStorage> {
        // A page may be between two documents, or be denied its storage.
        let shown = self.page().await?.script("storage", json!([])).await.unwrap_or_default();
        if let Some(shown) = parse::<Option<OriginStorage>>(shown)? {
            self.keep(shown);
        }
        let cookies = parse(self.call("Storage.getCookies", json!({})).await?["cookies"].take())?;
        Ok(BrowserStorage { cookies, origins: self.origins.clone() })
    }

    fn keep(&mut self, storage: OriginStorage) {
        self.origins.retain(|known| known.origin != storage.origin);
        if !storage.local_storage.is_empty() || !storage.session_storage.is_empty() {
            self.origins.push(storage);
        }
    }

    /// An origin's storage is reached only from a page of its own, so each gets an empty one that no server is asked for.
    async fn set_storage(&mut self, BrowserStorage { cookies, origins }: &BrowserStorage) -> Result<()> {
        let lasting = |cookie: &Cookie| Cookie { expires: cookie.expires.filter(|time| *time > 0.0), ..cookie.clone() };
        self.call("Storage.setCookies", json!({"cookies": Vec::from_iter(cookies.iter().map(lasting))})).await?;
        for storage in origins {
            let id = self.open_tab(BLANK).await?;
            let page = self.page_of(id.clone()).await?;
            let filled = async {
                page.call("Fetch.enable", json!({})).await?;
                page.navigate(&storage.origin).await?;
                page.script("store", json!(["localStorage", storage.local_storage])).await?;
                parse::<Option<OriginStorage>>(page.script("storage", json!([])).await?)
            };
            let filled = filled.await;
            self.close_tab(&id).await?;
            filled?.into_iter().for_each(|filled| self.keep(filled));
            let page = self.page().await?;
            if page.script("storage", json!([])).await?["origin"] == storage.origin {
                page.script("store", json!(["sessionStorage", storage.session_storage])).await?;
            }
        }
        Ok(())
    }

    pub async fn memory(&mut self) -> Result<Memory> {
        self.look_at_tabs().await?;
        let BrowserTabs { tabs, current } = self.tabs();
        let skipped = (current + 1).saturating_sub(MOST_TABS);
        let urls = tabs.into_iter().skip(skipped).take(MOST_TABS).map(|tab| tab.url).collect();
        Ok(Memory { urls, current: current - skipped, storage: self.storage().await? })
    }
}
