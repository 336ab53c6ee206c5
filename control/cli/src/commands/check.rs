//! `brownout check`.

use std::path::{Path, PathBuf};

use crate::document::Document;
use brownout_policy::counted;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{admit, warnings};
use serde::Serialize;
use serde_json::json;

use crate::exit::{Error, Exit};
use crate::files;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Policies, scenarios, campaigns and a platform's settings. Each scenario is also checked against each policy given
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Default, Serialize)]
struct Checked {
    file: String,
    kind: Option<&'static str>,
    summary: String,
    errors: Vec<String>,
    warnings: Vec<String>,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let documents: Vec<_> =
        args.files.iter().map(|path| (path.as_path(), files::document(path))).collect();
    let policies: Vec<(&Path, &Policy)> = (documents.iter())
        .filter_map(|(path, document)| match document {
            Ok(Document::Policy(policy)) => Some((*path, &**policy)),
            _ => None,
        })
        .collect();
    let checked: Vec<Checked> =
        documents.iter().map(|(path, document)| check(path, document, &policies)).collect();
    for file in &checked {
        file.errors.iter().for_each(|error| output.note(format_args!("error: {error}")));
        file.warnings
            .iter()
            .for_each(|warning| output.note(format_args!("warning: {}: {warning}", file.file)));
        if file.errors.is_empty() {
            output.text(format_args!("ok  {}: {}\n", file.file, file.summary))?;
        }
    }
    let ok = checked.iter().all(|file| file.errors.is_empty());
    output.result("", &json!({ "ok": ok, "files": checked }))?;
    Ok(if ok { Exit::Passed } else { Exit::Refused })
}

fn check(
    path: &Path,
    document: &Result<Document, Error>,
    policies: &[(&Path, &Policy)],
) -> Checked {
    let mut checked = Checked { file: path.display().to_string(), ..Checked::default() };
    match document {
        Err(error) => checked.errors.push(error.message.clone()),
        Ok(Document::Policy(policy)) => {
            let on = |allowed| if allowed { "on" } else { "off" };
            let names: Vec<_> = policy.proxies.iter().map(|proxy| proxy.name.as_str()).collect();
            let bad_tls =
                policy.proxies.iter().filter_map(|proxy| brownout_agent::check_tls(proxy).err());
            checked.errors = bad_tls.map(|error| format!("{}: {error}", checked.file)).collect();
            checked.warnings.extend(
                policy
                    .platform
                    .iter()
                    .filter_map(|platform| crate::link::client(platform).err())
                    .map(|error| error.message),
            );
            checked.kind = Some("policy");
            checked.summary = format!(
                "policy for {}{}, faults {}, load {}, proxies: {}",
                policy.agent.environment,
                if policy.agent.production { " (production rules)" } else { "" },
                on(policy.work.faults),
                on(policy.work.load),
                if names.is_empty() { "none".into() } else { names.join(", ") },
            );
        }
        Ok(Document::Settings(settings)) => {
            checked.kind = Some("settings");
            checked.summary = format!("settings for a platform on {}", settings.listen);
        }
        Ok(Document::Campaign(plan)) => {
            checked.kind = Some("campaign");
            let cases = counted(plan.cases.len() as u64, "case");
            checked.summary = format!(
                "campaign {} of {cases}; `campaign --dry-run` also reads its files",
                plan.name
            );
        }
        Ok(Document::KnownIssues(issues)) => {
            checked.kind = Some("known_issues");
            checked.summary = counted(issues.len() as u64, "known issue");
        }
        Ok(Document::Scenario(scenario)) => {
            checked.kind = Some("scenario");
            checked.summary = format!(
                "scenario {}, version {}, cost {}",
                scenario.name,
                scenario.version(),
                scenario.cost()
            );
            checked.warnings = warnings(scenario, false);
            if !scenario.ends_by_itself() {
                checked.warnings.push(
                    "with no fault and no load duration, this runs only with `-- CMD`".into(),
                );
            }
            for (policy_path, policy) in policies {
                if policy.agent.production && !scenario.faults.is_empty() {
                    checked.warnings.push(format!(
                        "under {}, every run of it needs a person's confirmation",
                        policy_path.display()
                    ));
                }
                if let Err(refusal) = admit(scenario, policy) {
                    checked.errors.push(format!(
                        "{}: refused by {}: {refusal}",
                        checked.file,
                        policy_path.display()
                    ));
                }
            }
        }
    }
    checked
}
