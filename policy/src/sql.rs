//! Splits SQL into words quickly enough for the request path, and finds the table that it names.

/// Decides how strings, names and comments are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Postgres,
    Mysql,
}

#[derive(Clone, Copy)]
pub enum Token<'a> {
    Word(&'a [u8]),
    QuotedName(&'a [u8]),
    Symbol(u8),
}

/// The first table that follows `INTO`, `UPDATE`, `FROM` or `TRUNCATE`, without its schema.
pub fn first_table(text: &[u8], dialect: Dialect) -> Option<&[u8]> {
    let (leads, modifiers): (&[&str], &[&str]) = match dialect {
        Dialect::Postgres => (&["INTO", "UPDATE", "FROM", "TRUNCATE"], &["ONLY", "TABLE"]),
        // MySQL lets `INTO` be left out.
        Dialect::Mysql => (
            &["INTO", "UPDATE", "FROM", "TRUNCATE", "INSERT", "REPLACE"],
            &["TABLE", "IGNORE", "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED"],
        ),
    };
    let is_among = |token: &Token<'_>, words: &[&str]| words.iter().any(|word| token.is(word));
    let mut tokens = Tokens(text, dialect).filter(|token| !is_among(token, modifiers)).peekable();
    loop {
        tokens.find(|token| is_among(token, leads))?;
        tokens.next_if(|token| token.is("INTO"));
        let mut name = tokens.next()?.name();
        while name.is_some()
            && tokens.next_if(|token| matches!(token, Token::Symbol(b'.'))).is_some()
        {
            name = tokens.next()?.name();
        }
        // In `extract(year FROM created)`, the name is a column.
        let is_argument =
            matches!(tokens.peek(), Some(Token::Symbol(b')'))) && !has_subquery(text, dialect);
        if name.is_some() && !is_argument {
            return name;
        }
    }
}

/// The first function that a statement calls, without its schema.
pub fn first_function(text: &[u8], dialect: Dialect) -> Option<&[u8]> {
    let mut tokens = Tokens(text, dialect).skip(1).peekable();
    loop {
        let name = tokens.next()?.name();
        if name.is_some() && matches!(tokens.peek(), Some(Token::Symbol(b'('))) {
            return name;
        }
    }
}

/// Whether a fault's `match.target` names the statement's table or, if it has none, its function.
pub fn has_target(text: &[u8], dialect: Dialect, target: &str) -> bool {
    let name = first_table(text, dialect).or_else(|| first_function(text, dialect));
    name.is_some_and(|name| name.eq_ignore_ascii_case(target.as_bytes()))
}

fn has_subquery(text: &[u8], dialect: Dialect) -> bool {
    Tokens(text, dialect).filter(|token| token.is("SELECT")).count() > 1
}

impl<'a> Token<'a> {
    #[inline]
    pub fn word(self) -> Option<&'a [u8]> {
        match self {
            Self::Word(word) => Some(word),
            Self::QuotedName(_) | Self::Symbol(_) => None,
        }
    }

    /// The identifier that this token is, if it is one. A number is not.
    fn name(self) -> Option<&'a [u8]> {
        match self {
            Self::Word([b'0'..=b'9', ..]) | Self::Symbol(_) => None,
            Self::Word(name) | Self::QuotedName(name) => Some(name),
        }
    }

    #[inline]
    pub fn is(self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }
}

/// Splits SQL into tokens, skipping spaces, comments and strings.
pub struct Tokens<'a>(pub &'a [u8], pub Dialect);

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            self.0 = self.0.trim_ascii_start();
            let is_mysql = self.1 == Dialect::Mysql;
            match self.0 {
                [] => return None,
                [b'#', ..] if is_mysql => self.skip_past(1, b"\n"),
                // The server runs what is in `/*!80000 ... */`.
                [b'/', b'*', b'!', rest @ ..] if is_mysql => {
                    self.0 = &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
                }
                [b'/', b'*', ..] if is_mysql => self.skip_past(2, b"*/"),
                [b'\'', ..] if is_mysql => _ = self.take_escaped(1, b'\''),
                [quote @ (b'`' | b'"'), ..] if is_mysql => {
                    return Some(Token::QuotedName(self.take_escaped(1, *quote)));
                }
                // In MySQL, `1--1` is arithmetic.
                [b'-', b'-', rest @ ..]
                    if !is_mysql || rest.first().is_none_or(u8::is_ascii_whitespace) =>
                {
                    self.skip_past(2, b"\n");
                }
                [b'/', b'*', ..] => self.skip_comment(),
                [b'\'', ..] => self.skip_past(1, b"'"),
                [b'E' | b'e', b'\'', ..] => _ = self.take_escaped(2, b'\''),
                [b'"', rest @ ..] => {
                    let name = rest.split(|byte| *byte == b'"').next().unwrap_or_default();
                    self.0 = rest.get(name.len() + 1..).unwrap_or_default();
                    return Some(Token::QuotedName(name));
                }
                [b'$', ..] if !is_mysql => self.skip_dollar_token(),
                [first, rest @ ..] if !is_word_byte(*first) => {
                    self.0 = rest;
                    return Some(Token::Symbol(*first));
                }
                text => {
                    let (word, rest) =
                        text.split_at(text.iter().take_while(|byte| is_word_byte(**byte)).count());
                    self.0 = rest;
                    return Some(Token::Word(word));
                }
            }
        }
    }
}

impl<'a> Tokens<'a> {
    /// Whether a semicolon is left anywhere but at the very end.
    #[inline]
    pub fn may_hold_another_statement(&self) -> bool {
        matches!(self.0.trim_ascii_end(), [rest @ .., _] if rest.contains(&b';'))
    }

    /// Skips a dollar-quoted string such as `$tag$text$tag$`, or a parameter such as `$1`.
    #[inline]
    fn skip_dollar_token(&mut self) {
        let rest = &self.0[1..];
        let tag_length =
            rest.iter().take_while(|byte| is_word_byte(**byte) && **byte != b'$').count();
        match self.0.get(..tag_length + 2) {
            Some(quote) if quote.ends_with(b"$") && !quote[1].is_ascii_digit() => {
                self.skip_past(quote.len(), quote)
            }
            _ => self.0 = &rest[tag_length..],
        }
    }

    /// Skips an opening delimiter of this length, and everything up to and including `closing`.
    fn skip_past(&mut self, opening: usize, closing: &[u8]) {
        let text = &self.0[opening..];
        let end = memchr::memmem::find(text, closing).unwrap_or(text.len());
        self.0 = text.get(end + closing.len()..).unwrap_or_default();
    }

    fn skip_comment(&mut self) {
        let mut depth = 0_usize;
        loop {
            (self.0, depth) = match self.0 {
                [b'/', b'*', rest @ ..] => (rest, depth + 1),
                [b'*', b'/', rest @ ..] => (rest, depth - 1),
                [_, rest @ ..] => (rest, depth),
                [] => return,
            };
            if depth == 0 {
                return;
            }
        }
    }

    /// Takes quoted text in which a backslash escapes, and returns what is between the quotes.
    fn take_escaped(&mut self, opening: usize, quote: u8) -> &'a [u8] {
        let text = &self.0[opening..];
        let mut end = 0;
        while let Some(found) = text.get(end..).and_then(|rest| memchr::memchr2(quote, b'\\', rest))
        {
            end += found;
            if text[end] == quote && text.get(end + 1) != Some(&quote) {
                self.0 = &text[end + 1..];
                return &text[..end];
            }
            end += 2;
        }
        self.0 = &[];
        text
    }
}

#[inline]
fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_function_is_found_past_schemas_and_strings() {
        for (text, function) in [
            ("select credit($1)", Some("credit")),
            ("SELECT 'a(', bank.\"Credit\" (1)", Some("Credit")),
            ("CALL ship(7)", Some("ship")),
            ("SELECT (1)", None),
        ] {
            assert_eq!(
                first_function(text.as_bytes(), Dialect::Postgres),
                function.map(str::as_bytes),
                "{text}"
            );
        }
    }

    #[test]
    fn the_first_table_is_found_past_schemas_quotes_and_values() {
        for (text, table) in [
            ("INSERT INTO orders (id) VALUES ($1)", Some("orders")),
            ("update ONLY public.\"Stock\" set n = n - 1", Some("Stock")),
            (
                "SELECT 'FROM secret' /* FROM notes */ FROM \"shop\".\"items\" FOR UPDATE",
                Some("items"),
            ),
            ("SELECT extract(year FROM made), substring(a FROM 12345) FROM sales", Some("sales")),
            ("SELECT count(*) FROM (SELECT 1 FROM lines) AS t", Some("lines")),
            ("TRUNCATE TABLE carts", Some("carts")),
            ("SELECT 1", None),
            ("DELETE FROM \"", Some("")),
        ] {
            assert_eq!(
                first_table(text.as_bytes(), Dialect::Postgres),
                table.map(str::as_bytes),
                "{text}"
            );
        }
    }

    #[test]
    fn mysql_has_its_own_quotes_and_comments() {
        for (text, table) in [
            ("INSERT INTO `shop`.`orders` (id) VALUES (?)", Some("orders")),
            ("insert ignore orders values (1)", Some("orders")),
            ("REPLACE LOW_PRIORITY INTO carts SET n = 1", Some("carts")),
            (r"SELECT 'it\'s FROM secret', replace(a, 1, 2), 1--1 FROM items", Some("items")),
            ("# FROM notes\nSELECT /* /* */ $a FROM t", Some("t")),
            ("/*!80000 UPDATE stock */", Some("stock")),
            ("SELECT '\\", None),
        ] {
            assert_eq!(
                first_table(text.as_bytes(), Dialect::Mysql),
                table.map(str::as_bytes),
                "{text}"
            );
        }
    }
}
