//! Recognises a folder whose code runs in the browser. What it calls is the service itself.

use std::path::Path;

use serde_json::Value;

use super::read::read_text;

const BROWSER_PACKAGES: [&str; 6] =
    ["react", "vue", "@angular/core", "svelte", "solid-js", "preact"];
#[rustfmt::skip]
const SERVER_PACKAGES: [&str; 11] = [
    "express", "fastify", "koa", "hono", "@hapi/hapi", "@nestjs/core", "next", "nuxt",
    "@sveltejs/kit", "@remix-run/node", "@adonisjs/core",
];
/// A server in another language may keep its pages' packages beside its own.
#[rustfmt::skip]
const SERVER_MANIFESTS: [&str; 9] = [
    "composer.json", "Gemfile", "pyproject.toml", "requirements.txt", "go.mod", "pom.xml",
    "build.gradle", "Cargo.toml", "mix.exs",
];

pub(super) fn is_front_end(folder: &Path) -> bool {
    let text = read_text(&folder.join("package.json"));
    let Some(package) = text.and_then(|text| serde_json::from_str::<Value>(&text).ok()) else {
        return false;
    };
    let uses = |name: &&str| {
        ["dependencies", "devDependencies"].iter().any(|list| package[list].get(name).is_some())
    };
    BROWSER_PACKAGES.iter().any(uses)
        && !SERVER_PACKAGES.iter().any(uses)
        && !SERVER_MANIFESTS.iter().any(|name| folder.join(name).exists())
}
