//! The steps of a `browser` action, and what it reports.

use serde::{Deserialize, Serialize};

use crate::action::is_default;

/// An `element` is a number from the latest `state` or `tree` of the page.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub enum BrowserStep {
    Navigate {
        url: String,
        #[serde(default, skip_serializing_if = "is_default")]
        new_tab: bool,
    },
    Back,
    Forward,
    Click {
        element: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        button: MouseButton,
        #[serde(default, skip_serializing_if = "is_default")]
        double: bool,
        /// Of `Alt`, `Control`, `Meta` and `Shift`.
        #[serde(default, skip_serializing_if = "is_default")]
        modifiers: Vec<String>,
    },
    /// Replaces what a field holds.
    Type {
        element: u64,
        text: String,
    },
    /// One key, such as `Enter` or `Control+a`.
    Press {
        element: Option<u64>,
        key: String,
    },
    /// Options of a `select`, by value or by label.
    Select {
        element: u64,
        options: Vec<String>,
    },
    Hover {
        element: u64,
    },
    Focus {
        element: u64,
    },
    Drag {
        element: u64,
        to: u64,
    },
    /// Gives files of the sandbox to a file field.
    Upload {
        element: u64,
        paths: Vec<String>,
    },
    /// In pixels, to the right and down.
    Scroll {
        #[serde(default)]
        x: f64,
        #[serde(default)]
        y: f64,
    },
    Wait {
        seconds: f64,
    },
    SwitchTab {
        tab: String,
    },
    CloseTab {
        tab: String,
    },
    SetStorage {
        storage: BrowserStorage,
    },
    /// As JSON: the page's address, size and tabs, and its numbered elements.
    State,
    /// The page's text and its numbered elements, as an outline.
    Tree,
    /// The page as Markdown.
    Content {
        #[serde(default, skip_serializing_if = "is_default")]
        links: bool,
        /// In characters.
        #[serde(default, skip_serializing_if = "is_default")]
        start: u64,
    },
    /// As JSON.
    Tabs,
    /// As JSON, which `set_storage` takes.
    Storage,
}

impl BrowserStep {
    pub fn only_looks(&self) -> bool {
        matches!(self, Self::Wait { .. } | Self::State | Self::Tree | Self::Content { .. } | Self::Tabs | Self::Storage)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum MouseButton {
    #[default]
    Left,
    Middle,
    Right,
}

/// In the form of Playwright's storage state.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct BrowserStorage {
    pub cookies: Vec<Cookie>,
    pub origins: Vec<OriginStorage>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct Cookie {
    pub name: String,
    pub value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// In seconds since 1970. Absent or -1 for a session's cookie.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<f64>,
    #[serde(default)]
    pub http_only: bool,
    #[serde(default)]
    pub secure: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_site: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct OriginStorage {
    pub origin: String,
    #[serde(default)]
    pub local_storage: Vec<StoredItem>,
    #[serde(default)]
    pub session_storage: Vec<StoredItem>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct StoredItem {
    pub name: String,
    pub value: String,
}

/// The `result` of a `browser` action.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BrowserTabs {
    pub tabs: Vec<Tab>,
    /// Which of them is shown, from 0.
    pub current: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tab {
    pub tab_id: String,
    pub url: String,
    pub title: String,
}
