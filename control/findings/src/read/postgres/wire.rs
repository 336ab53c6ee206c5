//! Parses the messages in a shard's copy of a PostgreSQL command and its response.

#[derive(Debug)]
pub(super) enum Request<'a> {
    Query(&'a [u8]),
    Execute { text: &'a [u8], parameters: Vec<Parameter<'a>> },
    Sync,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Parameter<'a> {
    /// This is `None` for NULL.
    pub bytes: Option<&'a [u8]>,
    pub is_binary: bool,
    /// This is 0 if the client left the type to the server.
    pub type_oid: u32,
}

#[derive(Default)]
pub(super) struct Response<'a> {
    /// There is one for each statement that the server finished.
    pub completions: Vec<CommandCompletion<'a>>,
    pub has_error: bool,
    /// The transaction status from ReadyForQuery, if that was received.
    pub is_in_transaction: Option<bool>,
}

#[derive(Default)]
pub(super) struct CommandCompletion<'a> {
    /// The command tag, such as `INSERT 0 1`.
    pub tag: &'a str,
    /// The columns of the statement's first rows.
    pub values: Vec<&'a [u8]>,
}

struct MessageCursor<'a>(&'a [u8]);

impl<'a> Request<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut messages = MessageCursor(bytes);
        match messages.message()? {
            (b'Q', mut query) => Some(Self::Query(query.string())),
            (b'S', _) => Some(Self::Sync),
            (b'P', mut parse) => {
                let (_name, text) = (parse.string(), parse.string());
                let types = parse.list(MessageCursor::u32).unwrap_or_default();
                let bind = messages.message().map(|(_, bind)| bind);
                let parameters = bind.and_then(|bind| parameters(bind, &types));
                Some(Self::Execute { text, parameters: parameters.unwrap_or_default() })
            }
            _ => None,
        }
    }
}

fn parameters<'a>(mut bind: MessageCursor<'a>, types: &[u32]) -> Option<Vec<Parameter<'a>>> {
    let (_portal, _statement) = (bind.string(), bind.string());
    let formats = bind.list(MessageCursor::u16)?;
    let values = bind.list(MessageCursor::value)?.into_iter().enumerate();
    let parameter = |(index, bytes)| Parameter {
        bytes,
        // One format code stands for all the parameters.
        is_binary: formats.get(index).or(formats.first()) == Some(&1),
        type_oid: types.get(index).copied().unwrap_or(0),
    };
    Some(values.map(parameter).collect())
}

impl<'a> Response<'a> {
    pub fn parse(bytes: &'a [u8]) -> Self {
        let (mut response, mut next, mut messages) =
            (Self::default(), CommandCompletion::default(), MessageCursor(bytes));
        while let Some((kind, mut body)) = messages.message() {
            match kind {
                b'D' => next
                    .values
                    .extend(body.list(MessageCursor::value).into_iter().flatten().flatten()),
                b'C' | b's' => {
                    next.tag = str::from_utf8(body.string()).unwrap_or_default();
                    response.completions.push(std::mem::take(&mut next));
                }
                b'E' => response.has_error = true,
                b'Z' => response.is_in_transaction = Some(body.0 != b"I"),
                _ => {}
            }
        }
        response
    }
}

impl CommandCompletion<'_> {
    pub fn row_count(&self) -> Option<u64> {
        self.tag.rsplit_once(' ')?.1.parse().ok()
    }
}

impl<'a> MessageCursor<'a> {
    /// Returns the next message's type and body. The body may be cut short where the copy ends.
    fn message(&mut self) -> Option<(u8, Self)> {
        let kind = *self.0.split_off_first()?;
        let length = (self.u32()? as usize).checked_sub(4)?;
        Some((kind, Self(self.0.split_off(..length.min(self.0.len()))?)))
    }

    fn string(&mut self) -> &'a [u8] {
        let end = memchr::memchr(0, self.0).unwrap_or(self.0.len());
        let (text, rest) = self.0.split_at(end);
        self.0 = rest.get(1..).unwrap_or_default();
        text
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }

    /// The inner `None` is NULL.
    fn value(&mut self) -> Option<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Some(None),
            length => self.0.split_off(..length as usize).map(Some),
        }
    }

    fn u16(&mut self) -> Option<u16> {
        self.0.split_off(..2)?.try_into().ok().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.0.split_off(..4)?.try_into().ok().map(u32::from_be_bytes)
    }
}
