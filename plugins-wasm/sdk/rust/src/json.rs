/// The deepest nesting that is read, so that no configuration can overflow the stack.
const MAX_DEPTH: usize = 64;

/// A plugin's configuration.
#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    Number(f64),
    String(String),
    Array(Vec<Json>),
    /// In the order written.
    Object(Vec<(String, Json)>),
}

impl Json {
    /// Reads one JSON document.
    pub fn parse(json: &[u8]) -> Result<Json, String> {
        let text = std::str::from_utf8(json).or(Err("the configuration is not UTF-8"))?;
        let mut parser = Parser { rest: text };
        match parser.value(MAX_DEPTH) {
            Some(value) if parser.skip_space().is_empty() => Ok(value),
            _ => Err(format!(
                "the configuration is not JSON, or is nested more than {MAX_DEPTH} deep, at byte {}",
                text.len() - parser.rest.len()
            )),
        }
    }

    /// The keys and values of an object. No configuration counts as an empty one.
    pub fn entries(&self) -> Result<impl Iterator<Item = (&str, &Json)>, String> {
        let entries = match self {
            Json::Null => &[][..],
            Json::Object(entries) => entries,
            _ => return Err("the configuration must be an object of settings".into()),
        };
        Ok(entries.iter().map(|(key, value)| (key.as_str(), value)))
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn skip_space(&mut self) -> &str {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
        self.rest
    }

    fn eat(&mut self, token: &str) -> Option<()> {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest)
    }

    fn token(&mut self, token: &str) -> Option<()> {
        self.skip_space();
        self.eat(token)
    }

    fn value(&mut self, depth: usize) -> Option<Json> {
        match self.skip_space().bytes().next()? {
            b'n' => self.eat("null").and(Some(Json::Null)),
            b't' => self.eat("true").and(Some(Json::Bool(true))),
            b'f' => self.eat("false").and(Some(Json::Bool(false))),
            b'"' => self.string().map(Json::String),
            b'[' => self.list("[", "]", depth, Self::value).map(Json::Array),
            b'{' => self.list("{", "}", depth, Self::entry).map(Json::Object),
            _ => self.number().map(Json::Number),
        }
    }

    fn entry(&mut self, depth: usize) -> Option<(String, Json)> {
        let key = self.string()?;
        self.token(":")?;
        Some((key, self.value(depth)?))
    }

    fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        depth: usize,
        item: fn(&mut Self, usize) -> Option<T>,
    ) -> Option<Vec<T>> {
        let (mut items, depth) = (Vec::new(), depth.checked_sub(1)?);
        self.eat(open)?;
        while self.token(close).is_none() {
            if !items.is_empty() {
                self.token(",")?;
            }
            items.push(item(self, depth)?);
        }
        Some(items)
    }

    fn digits(&mut self) -> Option<()> {
        let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        (rest.len() < self.rest.len()).then(|| self.rest = rest)
    }

    fn number(&mut self) -> Option<f64> {
        let start = self.rest;
        self.eat("-");
        self.eat("0").or_else(|| self.digits())?;
        if self.eat(".").is_some() {
            self.digits()?;
        }
        if self.eat("e").or_else(|| self.eat("E")).is_some() {
            self.eat("+").or_else(|| self.eat("-"));
            self.digits()?;
        }
        start[..start.len() - self.rest.len()].parse().ok().filter(|n: &f64| n.is_finite())
    }

    fn char(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    /// Escapes are in UTF-16, so the whole string is gathered in that.
    fn string(&mut self) -> Option<String> {
        self.token("\"")?;
        let mut units = Vec::new();
        loop {
            match self.char()? {
                '"' => return Some(String::from_utf16_lossy(&units)),
                '\\' => units.push(self.escape()?),
                '\0'..' ' => return None,
                c => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
            }
        }
    }

    fn escape(&mut self) -> Option<u16> {
        match self.char()? {
            'u' => (0..4).try_fold(0, |unit, _| Some(unit * 16 + self.char()?.to_digit(16)? as u16)),
            c => r#""\/bfnrt"#.find(c).map(|i| b"\"\\/\x08\x0c\n\r\t"[i].into()),
        }
    }
}
