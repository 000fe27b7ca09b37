//! One tab of the browser: its page's script, its mouse and its keyboard.

use std::time::Duration;

use lifeboat_protocol::{Code, Result, browser::MouseButton};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::devtools::{DevTools, failed};

const SCRIPT: &str = include_str!("page.js");
/// For the first byte of a page.
const ARRIVAL: Duration = Duration::from_secs(30);
/// For the rest of it. After that it is used as it is.
const LOADING: Duration = Duration::from_secs(10);
/// For what a click sets going to begin, and between looks at a page that is loading.
const MOMENT: Duration = Duration::from_millis(100);
/// In the order of their bits.
const MODIFIERS: [&str; 4] = ["Alt", "Control", "Meta", "Shift"];
#[rustfmt::skip]
const KEY_CODES: [(&str, u32); 14] = [
    ("Backspace", 8), ("Tab", 9), ("Enter", 13), ("Escape", 27), ("Space", 32), ("PageUp", 33), ("PageDown", 34),
    ("End", 35), ("Home", 36), ("ArrowLeft", 37), ("ArrowUp", 38), ("ArrowRight", 39), ("ArrowDown", 40), ("Delete", 46),
];

pub struct Page<'a> {
    pub devtools: &'a DevTools,
    /// The tab's, which is also its main frame's.
    pub id: String,
    pub session: String,
}

impl Page<'_> {
    pub async fn call(&self, method: &'static str, params: Value) -> Result<Value> {
        self.devtools.call(Some(&self.session), method, params).await
    }

    /// Calls a function of `page.js`.
    pub async fn script(&self, function: &str, arguments: Value) -> Result<Value> {
        Ok(self.evaluate(function, arguments, true).await?["value"].take())
    }

    async fn evaluate(&self, function: &str, arguments: Value, by_value: bool) -> Result<Value> {
        let world = self.call("Page.createIsolatedWorld", json!({"frameId": self.id, "worldName": "lifeboat"})).await?;
        let request = json!({
            "expression": format!("{SCRIPT}\nlifeboat.{function}(...{arguments})"),
            "contextId": world["executionContextId"],
            "returnByValue": by_value,
        });
        let mut answer = self.call("Runtime.evaluate", request).await?;
        let thrown = &answer["exceptionDetails"]["exception"];
        match thrown["value"].as_str().or(thrown["description"].as_str()) {
            Some(words) => Err(failed(words)),
            None => Ok(answer["result"].take()),
        }
    }

    pub async fn navigate(&self, url: &str) -> Result<()> {
        let Ok(answer) = timeout(ARRIVAL, self.call("Page.navigate", json!({"url": url}))).await else {
            self.call("Page.stopLoading", json!({})).await?;
            return Err(failed(format!("{url} did not answer within {} s", ARRIVAL.as_secs())));
        };
        let answer = answer?;
        match answer["errorText"].as_str().filter(|_| answer["isDownload"] != true) {
            Some(why) => Err(failed(format!("{url} could not be loaded: {why}"))),
            None => Ok(()),
        }
    }

    pub async fn go(&self, steps: i64) -> Result<()> {
        let history = self.call("Page.getNavigationHistory", json!({})).await?;
        let wanted = history["currentIndex"].as_i64().and_then(|index| usize::try_from(index + steps).ok());
        let entry = wanted.and_then(|index| history["entries"].get(index));
        let entry = entry.ok_or_else(|| failed("this tab has no page to go to in that direction"))?;
        self.call("Page.navigateToHistoryEntry", json!({"entryId": entry["id"]})).await.map(drop)
    }

    /// Waits for whatever the last step has set loading. False if that had to be stopped.
    pub async fn settle(&self) -> Result<bool> {
        let began = Instant::now();
        let loaded = async {
            loop {
                sleep(MOMENT).await;
                // Chromium holds this call while a request for another page has no answer.
                match self.script("isLoaded", json!([])).await {
                    Ok(Value::Bool(true)) => return Ok(true),
                    Ok(_) if began.elapsed() > LOADING => return Ok(false),
                    Err(error) if !self.devtools.is_open() => return Err(error),
                    // Between two documents, or in a tab that has closed itself.
                    Err(_) if self.call("Page.enable", json!({})).await.is_err() => return Ok(true),
                    _ => {}
                }
            }
        };
        match timeout(ARRIVAL, loaded).await.unwrap_or(Ok(false))? {
            true => Ok(true),
            false => self.call("Page.stopLoading", json!({})).await.map(|_| false),
        }
    }

    async fn mouse(&self, kind: &str, point: &Value, more: Value) -> Result<()> {
        let mut event = more;
        for (field, value) in [("type", &json!(kind)), ("x", &point["x"]), ("y", &point["y"])] {
            event[field] = value.clone();
        }
        self.call("Input.dispatchMouseEvent", event).await.map(drop)
    }

    /// Gives the point that the mouse is then at.
    pub async fn hover(&self, element: u64) -> Result<Value> {
        let point = self.script("locate", json!([element])).await?;
        self.mouse("mouseMoved", &point, json!({})).await.map(|()| point)
    }

    pub async fn click(&self, element: u64, button: MouseButton, times: u8, modifiers: &[String]) -> Result<()> {
        let modifiers = modifier_bits(modifiers.iter().map(String::as_str))?;
        let point = self.hover(element).await?;
        for count in 1..=times {
            let press = json!({"button": button, "clickCount": count, "modifiers": modifiers});
            self.mouse("mousePressed", &point, press.clone()).await?;
            self.mouse("mouseReleased", &point, press).await?;
        }
        Ok(())
    }

    pub async fn drag(&self, element: u64, to: u64) -> Result<()> {
        self.script("locate", json!([to])).await?;
        let held = json!({"button": "left", "buttons": 1, "clickCount": 1});
        self.mouse("mousePressed", &self.hover(element).await?, held.clone()).await?;
        let end = self.script("locate", json!([to])).await?;
        // The first move only begins the drag.
        for kind in ["mouseMoved", "mouseMoved", "mouseReleased"] {
            self.mouse(kind, &end, held.clone()).await?;
        }
        Ok(())
    }

    pub async fn type_into(&self, element: u64, text: &str) -> Result<()> {
        match self.script("prepare", json!([element, text])).await? == true {
            true if text.is_empty() => self.press("Delete").await,
            true => {
                self.call("Input.insertText", json!({"text": text})).await?;
                // Many a search box acts only when a key comes up.
                self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": text.chars().last()}))
                    .await
                    .map(drop)
            }
            false => Ok(()),
        }
    }

    pub async fn press(&self, combination: &str) -> Result<()> {
        let (held, key) = combination.rsplit_once('+').filter(|(_, key)| !key.is_empty()).unwrap_or(("", combination));
        let modifiers = modifier_bits(held.split_terminator('+'))?;
        let named = KEY_CODES.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        let (key, code, text) = match (named, key.parse::<char>()) {
            (Some(&("Enter", code)), _) => ("Enter", code, "\r"),
            (Some(&("Space", code)), _) => (" ", code, " "),
            (Some(&(name, code)), _) => (name, code, ""),
            (None, Ok(letter)) if letter.is_ascii_alphanumeric() => (key, letter.to_ascii_uppercase().into(), key),
            (None, Ok(_)) => (key, 0, key),
            (None, Err(_)) => return Err(Code::InvalidArgument.because(format!("there is no key `{key}`"))),
        };
        let is_shortcut = modifiers & 0b111 != 0;
        for (kind, text) in [("keyDown", if is_shortcut { "" } else { text }), ("keyUp", "")] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code, "modifiers": modifiers});
            self.call("Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }

    pub async fn upload(&self, element: u64, paths: Vec<String>) -> Result<()> {
        let field = self.evaluate("element", json!([element]), false).await?;
        self.call("DOM.setFileInputFiles", json!({"objectId": field["objectId"], "files": paths})).await.map(drop)
    }
}

fn modifier_bits<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<u8> {
    names.into_iter().try_fold(0, |bits, name| {
        let usual = if ["ControlOrMeta", "Ctrl"].contains(&name) { "Control" } else { name };
        let bit = MODIFIERS.iter().position(|known| known.eq_ignore_ascii_case(usual));
        Ok(bits | 1 << bit.ok_or_else(|| Code::InvalidArgument.because(format!("there is no modifier `{name}`")))?)
    })
}
