//! A parsed document whose every value knows its key and line.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Problem, text};

#[derive(Debug)]
pub struct Node {
    pub(super) value: Value,
    key: String,
    line: Option<usize>,
}

#[derive(Debug)]
pub(super) enum Value {
    Text(String),
    Integer(i128),
    Float(f64),
    Flag(bool),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
    /// A date or a null, which no key takes.
    Other,
}

/// A table whose keys are all known.
pub struct Table<'a> {
    node: &'a Node,
    entries: &'a [(String, Node)],
}

impl Node {
    pub fn from_toml(bytes: &[u8]) -> Result<Self, Problem> {
        let text = text::decode(bytes)?;
        let lines = Lines(text.match_indices('\n').map(|(offset, _)| offset).collect());
        let root = DeTable::parse(&text).map_err(|error| {
            let line = error.span().map(|span| lines.at(span.start));
            let advice =
                line.and_then(|line| text.lines().nth(line - 1)).and_then(text::syntax_advice);
            let advice = advice.map(|advice| format!("; {advice}")).unwrap_or_default();
            Problem::in_file(line, format!("not valid TOML: {}{advice}", error.message()))
        })?;
        Ok(Self { value: lines.table(root.get_ref(), ""), key: String::new(), line: None })
    }

    pub fn from_json(json: &serde_json::Value, key: &str) -> Self {
        use serde_json::Value as Json;
        let value = match json {
            Json::Null => Value::Other,
            Json::Bool(flag) => Value::Flag(*flag),
            Json::String(text) => Value::Text(text.clone()),
            Json::Number(number) => match number.as_i128() {
                Some(integer) => Value::Integer(integer),
                None => number.as_f64().map_or(Value::Other, Value::Float),
            },
            Json::Array(items) => {
                Value::List(items.iter().map(|item| Self::from_json(item, key)).collect())
            }
            Json::Object(entries) => Value::Table(
                entries
                    .iter()
                    .filter(|(_, value)| !value.is_null())
                    .map(|(name, value)| (name.clone(), Self::from_json(value, &join(key, name))))
                    .collect(),
            ),
        };
        Self { value, key: key.to_owned(), line: None }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { line: self.line, key: self.key.clone(), message: message.into() }
    }

    /// This node as a table with no key outside `known`.
    pub fn table(&self, known: &[&str]) -> Result<Table<'_>, Problem> {
        #[cfg(test)]
        KNOWN_KEYS.with_borrow_mut(|all| {
            all.entry(self.key.clone()).or_insert(known.iter().map(|key| (*key).into()).collect());
        });
        let entries = self.entries()?;
        match entries.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(Table { node: self, entries }),
            Some((name, node)) => {
                Err(node.problem(format!("unknown key; {}", nearest(name, known))))
            }
        }
    }

    /// This node as a table whose keys the user chooses.
    pub fn entries(&self) -> Result<&[(String, Node)], Problem> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(self.expected("one table")),
        }
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value, Value::Table(_))
    }

    /// Reads a list of at most `limit` items. A lone value reads as a list of one.
    pub fn list<T>(
        &self,
        limit: usize,
        read: impl FnMut(&Node) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        let items = match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        };
        if items.len() > limit {
            return Err(self.problem(format!("{} entries; the limit is {limit}", items.len())));
        }
        items.iter().map(read).collect()
    }

    /// As `list`, for items whose order and repeats mean nothing.
    pub fn set<T: Ord>(
        &self,
        limit: usize,
        read: impl FnMut(&Node) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        Ok(std::collections::BTreeSet::from_iter(self.list(limit, read)?).into_iter().collect())
    }

    /// How many of this table's keys are among `keys`, or a slip away from one.
    pub fn resemblance(&self, keys: &[&str]) -> usize {
        let entries = self.entries().unwrap_or_default();
        entries
            .iter()
            .filter(|(name, _)| closest(name, keys).is_some_and(|(_, close)| close))
            .count()
    }

    pub(super) fn expected(&self, wanted: &str) -> Problem {
        let found = match &self.value {
            Value::Text(text) => format!("{text:.60?}"),
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Flag(flag) => flag.to_string(),
            Value::List(_) => "a list".into(),
            Value::Table(_) => "a table".into(),
            Value::Other => "another kind of value".into(),
        };
        self.problem(format!("expected {wanted}, found {found}"))
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.get(key).map(read).transpose()
    }

    pub fn required<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.optional(key, read)?.ok_or_else(|| self.problem(key, "this key is required"))
    }

    /// A table inside this one. An absent one reads as empty, so that its defaults apply.
    pub fn section(&self, key: &str, known: &[&str]) -> Result<Table<'a>, Problem> {
        static EMPTY: Node =
            Node { value: Value::Table(Vec::new()), key: String::new(), line: None };
        self.get(key).unwrap_or(&EMPTY).table(known)
    }

    /// Refuses any of `others` beside `key`.
    pub fn exclude(&self, key: &str, others: &[&str]) -> Result<(), Problem> {
        match others.iter().find(|other| self.get(key).is_some() && self.get(other).is_some()) {
            Some(other) => Err(self.problem(other, format!("this does not go with `{key}`"))),
            None => Ok(()),
        }
    }

    /// A problem at `key`, or at the table's own line when the key is absent.
    pub fn problem(&self, key: &str, message: impl Into<String>) -> Problem {
        match self.get(key) {
            Some(node) => node.problem(message),
            None => Problem { key: join(&self.node.key, key), ..self.node.problem(message) },
        }
    }
}

/// Advice for a word that is not among `known`.
pub fn nearest(word: &str, known: &[&str]) -> String {
    match closest(word, known) {
        Some((best, true)) => format!("did you mean `{best}`?"),
        Some((best, false)) => format!("the nearest is `{best}` (valid: {})", known.join(", ")),
        None => "there are none to choose from".into(),
    }
}

/// The most similar of `known`, and whether it is similar enough to be a slip.
fn closest<'a>(word: &str, known: &[&'a str]) -> Option<(&'a str, bool)> {
    let word: String = word.trim().to_lowercase().chars().take(64).collect();
    known
        .iter()
        .map(|candidate| (*candidate, strsim::jaro_winkler(&word, candidate)))
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(best, similarity)| (best, similarity > 0.8))
}

fn join(parent: &str, name: &str) -> String {
    // The cut keeps a long key from being copied into each of its descendants.
    let name: String = name.chars().take(64).collect();
    if parent.is_empty() { name } else { format!("{parent}.{name}") }
}

/// The offsets of a text's line ends.
struct Lines(Vec<usize>);

impl Lines {
    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }

    fn table(&self, table: &DeTable<'_>, key: &str) -> Value {
        let entry = |(name, value): (&Spanned<toml::de::DeString<'_>>, _)| {
            (name.get_ref().to_string(), self.node(value, join(key, name.get_ref())))
        };
        Value::Table(table.iter().map(entry).collect())
    }

    fn node(&self, spanned: &Spanned<DeValue<'_>>, key: String) -> Node {
        let value = match spanned.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_or(Value::Other, Value::Integer),
            DeValue::Float(number) => number.as_str().parse().map_or(Value::Other, Value::Float),
            DeValue::Boolean(flag) => Value::Flag(*flag),
            DeValue::Datetime(_) => Value::Other,
            DeValue::Array(items) => {
                Value::List(items.iter().map(|item| self.node(item, key.clone())).collect())
            }
            DeValue::Table(table) => self.table(table, &key),
        };
        Node { value, key, line: Some(self.at(spanned.span().start)) }
    }
}

#[cfg(test)]
type KnownKeys = std::collections::BTreeMap<String, std::collections::BTreeSet<String>>;

#[cfg(test)]
thread_local!(static KNOWN_KEYS: std::cell::RefCell<KnownKeys> = Default::default());

/// For each table that this thread has read, the keys that it takes.
#[cfg(test)]
pub fn take_known_keys() -> KnownKeys {
    KNOWN_KEYS.take()
}
