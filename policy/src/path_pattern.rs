//! Paths such as `/orders/{id}`, in which a segment in braces stands for any one segment.

use crate::address::parse_target;

/// Whether `pattern` stands for the whole of `path`.
#[inline]
pub fn matches(pattern: &str, path: &str) -> bool {
    rest_after(pattern, path).is_some_and(str::is_empty)
}

/// Whether `pattern` stands for the start of `path`.
#[inline]
pub(crate) fn matches_prefix(pattern: &str, path: &str) -> bool {
    rest_after(pattern, path).is_some()
}

#[inline]
fn rest_after<'a>(pattern: &str, mut path: &'a str) -> Option<&'a str> {
    if !pattern.contains('{') {
        return path.strip_prefix(pattern);
    }
    for segment in pattern.split('/').skip(1) {
        path = path.strip_prefix('/')?;
        let is_placeholder = segment.starts_with('{') && segment.ends_with('}');
        let value = path.split('/').next().filter(|value| !value.is_empty());
        path = path.strip_prefix(if is_placeholder { value? } else { segment })?;
    }
    Some(path)
}

pub(crate) fn parse(text: &str) -> Result<String, String> {
    let is_misspelt = |segment: &str| {
        let name = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        name.unwrap_or(segment).contains(['{', '}', '*', '?']) || segment.starts_with(':')
    };
    if text.split('/').any(is_misspelt) {
        return Err("in a template, a whole segment in braces stands for a value, as in \"/users/{name}/orders\"".into());
    }
    parse_target(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_stands_for_exactly_one_segment() {
        for (pattern, path, is_match, is_prefix_match) in [
            ("/orders/{id}", "/orders/17", true, true),
            ("/orders/{id}", "/orders/17/lines", false, true),
            ("/orders/{id}", "/orders/", false, false),
            ("/orders/{id}", "/orders", false, false),
            ("/{a}/{b}/lines", "/orders/17/lines", true, true),
            ("/orders/{id}/li", "/orders/17/lines", false, true),
            ("/orders/{id}/lines", "/orders/17/18/lines", false, false),
            ("/orders", "/orders", true, true),
            ("/ord", "/orders", false, true),
            ("/a{b/{id}/", "/a{b/17/", true, true),
        ] {
            let found = (matches(pattern, path), matches_prefix(pattern, path));
            assert_eq!(found, (is_match, is_prefix_match), "{pattern} {path}");
        }
    }
}
