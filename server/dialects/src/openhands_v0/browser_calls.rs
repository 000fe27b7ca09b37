//! BrowserGym's calls, which a model writes in Python's syntax, as steps of the `browser` action.

use lifeboat_protocol::browser::{BrowserStep, MouseButton};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// An error is written for the model.
pub fn parse(code: &str) -> Result<Vec<BrowserStep>, String> {
    let mut reader = Reader(code);
    let mut steps = Vec::new();
    while reader.peek().is_some() {
        steps.push(reader.call()?.step()?);
        reader.take(";");
    }
    Ok(steps)
}

struct Call<'a> {
    name: &'a str,
    /// Each with its keyword, which is empty for one that is given by position.
    arguments: Vec<(&'a str, Value)>,
}

impl Call<'_> {
    /// One that is absent is read as null.
    fn get<T: DeserializeOwned>(&self, position: usize, keyword: &str) -> Result<T, String> {
        let by_position = self.arguments.get(position).filter(|(given, _)| given.is_empty());
        let found = self.arguments.iter().find(|(given, _)| *given == keyword).or(by_position);
        T::deserialize(found.map_or(&Value::Null, |(_, value)| value))
            .map_err(|it| format!("{}: `{keyword}`: {it}", self.name))
    }

    fn element(&self, position: usize, keyword: &str) -> Result<u64, String> {
        let bid: Value = self.get(position, keyword)?;
        let number = bid.as_u64().or_else(|| bid.as_str()?.trim().parse().ok());
        number.ok_or_else(|| format!("{}: there is no element {bid}", self.name))
    }

    /// One text, or a list of them.
    fn texts(&self, position: usize, keyword: &str) -> Result<Vec<String>, String> {
        self.get(position, keyword).or_else(|_| Ok(Vec::from_iter(self.get::<Option<String>>(position, keyword)?)))
    }

    fn step(&self) -> Result<BrowserStep, String> {
        let element = || self.element(0, "bid");
        Ok(match self.name {
            "goto" => BrowserStep::Navigate { url: self.get(0, "url")?, new_tab: false },
            "go_back" => BrowserStep::Back,
            "go_forward" => BrowserStep::Forward,
            "noop" => BrowserStep::Wait {
                seconds: self.get::<Option<f64>>(0, "wait_ms")?.unwrap_or(1000.0).max(0.0) / 1000.0,
            },
            "scroll" => BrowserStep::Scroll { x: self.get(0, "delta_x")?, y: self.get(1, "delta_y")? },
            "fill" => BrowserStep::Type { element: element()?, text: self.get(1, "value")? },
            "clear" => BrowserStep::Type { element: element()?, text: String::new() },
            "select_option" => BrowserStep::Select { element: element()?, options: self.texts(1, "options")? },
            "click" | "dblclick" => BrowserStep::Click {
                element: element()?,
                button: self.get::<Option<MouseButton>>(1, "button")?.unwrap_or_default(),
                double: self.name == "dblclick",
                modifiers: self.texts(2, "modifiers")?,
            },
            "hover" => BrowserStep::Hover { element: element()? },
            "focus" => BrowserStep::Focus { element: element()? },
            "press" => BrowserStep::Press { element: Some(element()?), key: self.get(1, "key_comb")? },
            "drag_and_drop" => {
                BrowserStep::Drag { element: self.element(0, "from_bid")?, to: self.element(1, "to_bid")? }
            }
            "upload_file" => BrowserStep::Upload { element: element()?, paths: self.texts(1, "file")? },
            other => return Err(format!("there is no browser action `{other}`")),
        })
    }
}

/// What is left of the code.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    /// Passes over blanks and comments.
    fn peek(&mut self) -> Option<char> {
        self.0 = self.0.trim_start();
        while self.0.starts_with('#') {
            self.0 = self.0.split_once('\n').map_or("", |(_, rest)| rest).trim_start();
        }
        self.0.chars().next()
    }

    fn take(&mut self, token: &str) -> bool {
        self.peek();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expected(&self, what: &str) -> String {
        format!("expected {what} before `{}`", lifeboat_protocol::text::head(self.0, 40))
    }

    fn word(&mut self) -> &'a str {
        self.peek();
        let end = self.0.find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c)).unwrap_or(self.0.len());
        let word;
        (word, self.0) = self.0.split_at(end);
        word
    }

    fn call(&mut self) -> Result<Call<'a>, String> {
        let name = self.word();
        if !self.take("(") {
            return Err(self.expected("a call such as `click('12')`"));
        }
        let arguments = self.items(")", |reader| {
            let mut ahead = Reader(reader.0);
            let keyword = Some(ahead.word()).filter(|_| ahead.take("="));
            if keyword.is_some() {
                *reader = ahead;
            }
            let value = if reader.take("[") { reader.items("]", Self::scalar)?.into() } else { reader.scalar()? };
            Ok((keyword.unwrap_or_default(), value))
        })?;
        Ok(Call { name, arguments })
    }

    fn items<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.take(end) {
            items.push(item(self)?);
            if !self.take(",") && !self.0.starts_with(end) {
                return Err(self.expected(&format!("`,` or `{end}`")));
            }
        }
        Ok(items)
    }

    fn scalar(&mut self) -> Result<Value, String> {
        if let Some(quote) = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| self.take(quote)) {
            return self.string(quote).map(Value::from);
        }
        match self.word() {
            "None" => Ok(Value::Null),
            number => serde_json::from_str(number).map_err(|_| self.expected("a text or a number")),
        }
    }

    fn string(&mut self, quote: &str) -> Result<String, String> {
        let mut text = String::new();
        let mut characters = self.0.chars();
        while !characters.as_str().starts_with(quote) {
            match characters.next().ok_or("a text has no closing quote")? {
                '\\' => match characters.next().unwrap_or_default() {
                    'n' => text.push('\n'),
                    't' => text.push('\t'),
                    same @ ('\\' | '\'' | '"') => text.push(same),
                    other => text.extend(['\\', other]),
                },
                plain => text.push(plain),
            }
        }
        self.0 = &characters.as_str()[quote.len()..];
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn calls_are_read_as_python_would() {
        let code = "# log in\nfill('3', \"it's \\\"a\\\"\\n)\"); click(bid='4', modifiers=['Shift',])\nscroll(0, -2.5)  noop()";
        let steps = json!([
            {"do": "type", "element": 3, "text": "it's \"a\"\n)"},
            {"do": "click", "element": 4, "modifiers": ["Shift"]},
            {"do": "scroll", "x": 0.0, "y": -2.5},
            {"do": "wait", "seconds": 1.0},
        ]);
        assert_eq!(json!(parse(code).unwrap()), steps);
        for (code, cause) in [
            ("click('a", "closing quote"),
            ("fly()", "`fly`"),
            ("goto()", "`url`"),
            ("click(", "expected"),
            ("é", "a call"),
        ] {
            assert!(parse(code).unwrap_err().contains(cause), "{code}");
        }
    }

    #[test]
    fn fuzz_browser_calls() {
        let example =
            "goto('http://a')\nfill(bid=\"12\", value='b\\n') # c\nselect_option('3', ['a', \"b\"])\nscroll(0, -1.5)";
        lifeboat_fuzz::text(&[example], |code| assert!(parse(code).unwrap_or_default().len() <= code.len()));
    }
}
