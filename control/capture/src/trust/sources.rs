//! Reads what the child would have trusted without capture.

use std::path::Path;
use std::process::{Command, Stdio};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub(crate) type Bundle = Vec<CertificateDer<'static>>;

/// There is an authority for each combination of bundles, so their number has to stay small.
const MAX_BUNDLES: usize = 8;
const MAX_BUNDLE_BYTES: u64 = 16 << 20;
pub(super) const JAVA_VARIABLE: &str = "JAVA_TOOL_OPTIONS";

/// Each variable that replaces a program's roots, and those that the program reads if it is unset.
const REPLACING_VARIABLES: [(&str, &[&str]); 5] = [
    ("SSL_CERT_FILE", &[]),
    ("CURL_CA_BUNDLE", &["SSL_CERT_FILE"]),
    ("REQUESTS_CA_BUNDLE", &["CURL_CA_BUNDLE"]),
    ("AWS_CA_BUNDLE", &["REQUESTS_CA_BUNDLE"]),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", &[]),
];

#[derive(Default)]
pub(crate) struct TrustSources {
    /// No two are the same.
    pub bundles: Vec<Bundle>,
    /// Each variable to set, with the position of its bundle.
    pub variables: Vec<(String, usize)>,
}

impl TrustSources {
    pub fn read(extra_variables: &[String]) -> Result<Self, String> {
        let mut sources = Self::default();
        let java_roots = std::thread::spawn(java_roots);
        let system = system_roots();
        for (name, fallbacks) in REPLACING_VARIABLES {
            let path = std::iter::once(&name).chain(fallbacks).find_map(|name| path_in(name));
            // A variable that names no readable bundle stays as it is, with whatever effect that has.
            if let Ok(bundle) = path.map_or_else(|| Ok(system.clone()), |path| read_bundle(&path)) {
                sources.add(name, bundle)?;
            }
        }
        let node_extras = path_in("NODE_EXTRA_CA_CERTS").and_then(|path| read_bundle(&path).ok());
        sources.add(
            "NODE_EXTRA_CA_CERTS",
            [system.clone(), node_extras.unwrap_or_default()].concat(),
        )?;
        // libpq verifies more once this is set, so it is only changed, and never added.
        if let Some(Ok(bundle)) = path_in("PGSSLROOTCERT").map(|path| read_bundle(&path)) {
            sources.add("PGSSLROOTCERT", bundle)?;
        }
        match java_roots.join().ok().flatten() {
            Some(bundle) => sources.add(JAVA_VARIABLE, bundle)?,
            None if java_property("trustStore").is_none() => {
                sources.add(JAVA_VARIABLE, system.clone())?
            }
            None => {}
        }
        for name in extra_variables {
            let bundle =
                path_in(name).map_or_else(|| Ok(system.clone()), |path| read_bundle(&path));
            sources.variables.retain(|(known, _)| known != name);
            sources.add(name, bundle.map_err(|why| format!("--ca-env {name}: {why}"))?)?;
        }
        Ok(sources)
    }

    fn add(&mut self, variable: &str, mut bundle: Bundle) -> Result<(), String> {
        bundle.sort_by(|one, other| one.as_ref().cmp(other));
        bundle.dedup();
        let position =
            self.bundles.iter().position(|known| *known == bundle).unwrap_or(self.bundles.len());
        if position == MAX_BUNDLES {
            return Err(format!(
                "the trust variables name more than the limit of {MAX_BUNDLES} different bundles"
            ));
        }
        if position == self.bundles.len() {
            self.bundles.push(bundle);
        }
        self.variables.push((variable.into(), position));
        Ok(())
    }
}

fn path_in(variable: &str) -> Option<std::path::PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(Into::into)
}

fn read_bundle(path: &Path) -> Result<Bundle, String> {
    let describe = |why: &dyn std::fmt::Display| format!("{}: {why}", path.display());
    let file = path.metadata().map_err(|error| describe(&error))?;
    if !file.is_file() || file.len() > MAX_BUNDLE_BYTES {
        return Err(describe(&format_args!(
            "this is not a file of at most {} MiB",
            MAX_BUNDLE_BYTES >> 20
        )));
    }
    let bundle = parse_bundle(&std::fs::read(path).map_err(|error| describe(&error))?);
    if bundle.is_empty() { Err(describe(&"it holds no PEM certificate")) } else { Ok(bundle) }
}

fn parse_bundle(pem: &[u8]) -> Bundle {
    let text = encoding_rs::UTF_8.decode(pem).0;
    CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect()
}

/// The distribution's bundle, whatever `SSL_CERT_FILE` says.
fn system_roots() -> Bundle {
    const PATHS: [&str; 4] = [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem",
        "/etc/ssl/cert.pem",
    ];
    PATHS.iter().find_map(|path| read_bundle(Path::new(path)).ok()).unwrap_or_default()
}

/// Java has several formats of trust store, and its own tool reads them all. `None` without it.
fn java_roots() -> Option<Bundle> {
    let in_java_home =
        path_in("JAVA_HOME").map(|home| home.join("bin/keytool")).filter(|path| path.is_file());
    let mut keytool = Command::new(in_java_home.unwrap_or("keytool".into()));
    keytool.args(["-J-XX:TieredStopAtLevel=1", "-list", "-rfc"]).env_remove(JAVA_VARIABLE);
    match java_property("trustStore") {
        Some(store) => keytool.args(["-keystore", &store]),
        None => keytool.arg("-cacerts"),
    };
    // The password goes through the environment, since anyone can read a command line.
    if let Some(password) = java_property("trustStorePassword") {
        keytool.args(["-storepass:env", "STORE_PASSWORD"]).env("STORE_PASSWORD", password);
    }
    let output = keytool.stdin(Stdio::null()).output().ok()?;
    Some(parse_bundle(&output.stdout)).filter(|bundle| !bundle.is_empty())
}

fn java_property(name: &str) -> Option<String> {
    let (options, prefix) =
        (std::env::var(JAVA_VARIABLE).ok()?, format!("-Djavax.net.ssl.{name}="));
    let options = shlex::split(&options)?;
    options.iter().rev().find_map(|option| option.strip_prefix(&prefix)).map(String::from)
}
