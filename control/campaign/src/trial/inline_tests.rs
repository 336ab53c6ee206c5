//! Detects changes to tests that live inside a source file, which a repair may otherwise edit.

use serde_json::Value;

#[derive(Clone, Copy)]
pub(super) enum InlineTests {
    /// Items under `#[cfg(test)]` or `#[test]`.
    Rust,
    /// Python's `>>>` examples.
    Doctests,
    /// The scripts and the runners' settings in a `package.json`.
    PackageScripts,
}

impl InlineTests {
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit('/').next()? {
            "package.json" => Some(Self::PackageScripts),
            name if name.ends_with(".rs") => Some(Self::Rust),
            name if name.ends_with(".py") => Some(Self::Doctests),
            _ => None,
        }
    }

    /// Lines may be added to the tests, unless they switch a test off.
    pub fn are_altered(self, before: &str, after: &str) -> bool {
        let before = self.lines(before);
        let after = self.lines(after);
        let count_disabling_attributes = |lines: &[String]| {
            let attributes = ["#[ignore", "#[should_panic", "#[cfg("];
            let is_disabling =
                |line: &&String| attributes.iter().any(|attribute| line.starts_with(attribute));
            lines.iter().filter(is_disabling).filter(|line| *line != "#[cfg(test)]").count()
        };
        let mut remaining = after.iter();
        let are_all_kept = before.iter().all(|line| remaining.any(|other| other == line));
        !are_all_kept
            || (!before.is_empty()
                && count_disabling_attributes(&after) > count_disabling_attributes(&before))
    }

    fn lines(self, text: &str) -> Vec<String> {
        match self {
            Self::Rust => rust_tests(text),
            Self::Doctests => doctests(text),
            Self::PackageScripts => package_scripts(text),
        }
    }
}

/// An item ends at its own indentation, as rustfmt lays it out. Imports may change with the code.
fn rust_tests(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut item_indent = None;
    for line in text.lines() {
        let code = line.trim();
        let indent = line.len() - line.trim_start().len();
        let is_test = code == "#[cfg(test)]" || (code.starts_with("#[") && code.ends_with("test]"));
        if is_test {
            item_indent.get_or_insert(indent);
        }
        if item_indent.is_some() && !code.is_empty() && !code.starts_with("use ") {
            lines.push(code.to_owned());
        }
        if item_indent == Some(indent) && code.ends_with(['}', ';']) {
            item_indent = None;
        }
    }
    lines
}

/// An example and its expected output end at a blank line, or with the docstring.
fn doctests(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut is_example = false;
    for line in text.lines().map(str::trim) {
        let ends_example = line.is_empty() || line.starts_with("\"\"\"") || line.starts_with("'''");
        is_example = line.starts_with(">>>") || (is_example && !ends_example);
        if is_example {
            lines.push(line.to_owned());
            is_example = !line.ends_with("\"\"\"") && !line.ends_with("'''");
        }
    }
    lines
}

/// Returns them all as one line, so that an addition counts as a change:
/// even a new script such as `pretest` can change the tests.
fn package_scripts(text: &str) -> Vec<String> {
    let package: Value = serde_json::from_str(text).unwrap_or_default();
    let mut parts =
        Vec::from_iter(["jest", "mocha", "ava"].map(|runner| package[runner].to_string()));
    for (name, script) in package["scripts"].as_object().into_iter().flatten() {
        if name.contains("test") {
            parts.push(format!("{name}: {script}"));
        }
    }
    parts.sort();
    vec![parts.join(" ")]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_may_change_and_gain_tests_while_its_tests_stay() {
        let rust = "fn a() -> u8 {\n    1\n}\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn t() {\n        \
                    assert!(a() > 0);\n    }\n}\nfn b() {}\n";
        let python = "def a():\n    \"\"\"\n    >>> a()\n    7\n    \"\"\"\n    return 3 + 4\n";
        let package = r#"{"scripts": {"test": "jest"}, "dependencies": {"a": "1"}}"#;
        for (path, text, from, to, is_altered) in [
            ("src/a.rs", rust, "    1", "    2", false),
            ("src/a.rs", rust, "fn b() {}", "fn c() {}", false),
            ("src/a.rs", rust, "mod tests {", "mod tests {\n    #[test]\n    fn new() {}", false),
            ("src/a.rs", rust, "a() > 0", "true", true),
            ("src/a.rs", rust, "#[test]", "#[test]\n    #[ignore]", true),
            ("src/a.rs", rust, rust, "", true),
            ("a.py", python, "3 + 4", "7", false),
            ("a.py", python, "    7", "    8", true),
            ("web/package.json", package, r#""1""#, r#""2""#, false),
            ("web/package.json", package, "jest", "true", true),
        ] {
            let tests = InlineTests::of(path).unwrap();
            assert_eq!(tests.are_altered(text, &text.replace(from, to)), is_altered, "{to}");
        }
    }
}
