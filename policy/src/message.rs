//! An HTTP request that is ready for Brownout to send.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub method: String,
    /// The path and the query.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<Vec<u8>>,
}

impl Message {
    /// Roughly how much memory the request takes.
    pub fn size_in_bytes(&self) -> usize {
        let headers: usize =
            self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let body = self.body.as_ref().map_or(0, Vec::len);
        self.path.len() + headers + body
    }
}
