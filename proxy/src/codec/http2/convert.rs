//! Converts between header blocks and the `http` crate's types, which the steps of an exchange use.

use http::uri::Parts as UriParts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, request, response};

use super::fields::{Field, HeaderBlock};
use super::head::{RequestHead, ResponseHead};

impl RequestHead<'_> {
    /// `None` if the target or the authority has characters that a [`Uri`] cannot hold.
    pub fn to_parts(self) -> Option<request::Parts> {
        let mut uri = UriParts::default();
        uri.authority = self.authority.map(TryInto::try_into).transpose().ok()?;
        if !self.target.is_empty() {
            uri.path_and_query = Some(self.target.try_into().ok()?);
            // A `Uri` cannot have a scheme without an authority.
            if uri.authority.is_some() {
                uri.scheme = Some(self.scheme.try_into().ok()?);
            }
        }
        let (mut parts, ()) = http::Request::new(()).into_parts();
        parts.method = self.method.parse().ok()?;
        parts.uri = Uri::from_parts(uri).ok()?;
        parts.headers = self.block.to_map()?;
        Some(parts)
    }
}

impl ResponseHead<'_> {
    pub fn to_parts(self) -> Option<response::Parts> {
        let (mut parts, ()) = http::Response::new(()).into_parts();
        parts.status = StatusCode::from_u16(self.status).ok()?;
        parts.headers = self.block.to_map()?;
        Some(parts)
    }
}

impl HeaderBlock {
    pub fn from_request(head: &request::Parts) -> Self {
        let mut block = Self::default();
        block.add(":method", head.method.as_str().as_bytes());
        block.add(":scheme", head.uri.scheme_str().unwrap_or("http").as_bytes());
        if let Some(authority) = head.uri.authority() {
            block.add(":authority", authority.as_str().as_bytes());
        }
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        block.add(":path", target.as_bytes());
        block.with_fields(&head.headers)
    }

    pub fn from_response(head: &response::Parts) -> Self {
        let mut block = Self::default();
        block.add(":status", head.status.as_str().as_bytes());
        block.with_fields(&head.headers)
    }

    pub fn from_trailers(trailers: &HeaderMap) -> Self {
        Self::default().with_fields(trailers)
    }

    /// The fields without the pseudo-fields. `None` if there are more than a map can hold.
    pub fn to_map(&self) -> Option<HeaderMap> {
        let mut map = HeaderMap::new();
        for field in self.fields().filter(|field| !field.name.starts_with(b":")) {
            let mut value = HeaderValue::from_bytes(field.value).ok()?;
            value.set_sensitive(field.is_sensitive);
            map.try_append(HeaderName::from_lowercase(field.name).ok()?, value).ok()?;
        }
        Some(map)
    }

    fn with_fields(mut self, fields: &HeaderMap) -> Self {
        for (name, value) in fields {
            let is_sensitive = value.is_sensitive();
            self.push(Field { name: name.as_ref(), value: value.as_bytes(), is_sensitive });
        }
        self
    }
}
