//! `brownout check`: validates files, and runs nothing.

use std::path::{Path, PathBuf};

use brownout_policy::counted;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Scenario, admit, warnings};
use brownout_runner::Error;
use serde::Serialize;
use serde_json::json;

use crate::document::AnyInputFile;
use crate::exit::Exit;
use crate::files;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Policies, scenarios, campaigns and a platform's settings. Each scenario is also checked against each policy given
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Default, Serialize)]
struct FileReport {
    file: String,
    kind: Option<&'static str>,
    summary: String,
    errors: Vec<String>,
    warnings: Vec<String>,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let documents: Vec<_> =
        args.files.iter().map(|path| (path.as_path(), files::document(path))).collect();
    let mut policies = Vec::new();
    for (path, document) in &documents {
        if let Ok(AnyInputFile::Policy(policy)) = document {
            policies.push((*path, &**policy));
        }
    }
    let reports: Vec<_> =
        documents.iter().map(|(path, document)| check_file(path, document, &policies)).collect();
    for file in &reports {
        for error in &file.errors {
            output.log(format_args!("error: {error}"));
        }
        for warning in &file.warnings {
            output.log(format_args!("warning: {}: {warning}", file.file));
        }
        if file.errors.is_empty() {
            output.print_text(format_args!("ok  {}: {}\n", file.file, file.summary))?;
        }
    }
    let ok = reports.iter().all(|file| file.errors.is_empty());
    output.print_result("", &json!({ "ok": ok, "files": reports }))?;
    Ok(if ok { Exit::Passed } else { Exit::Refused })
}

fn check_file(
    path: &Path,
    document: &Result<AnyInputFile, Error>,
    policies: &[(&Path, &Policy)],
) -> FileReport {
    let mut report = FileReport { file: path.display().to_string(), ..FileReport::default() };
    match document {
        Err(error) => report.errors.push(error.message.clone()),
        Ok(AnyInputFile::Policy(policy)) => check_policy(policy, &mut report),
        Ok(AnyInputFile::Settings(settings)) => {
            report.kind = Some("settings");
            report.summary = format!("settings for a platform on {}", settings.listen);
        }
        Ok(AnyInputFile::Campaign(plan)) => {
            report.kind = Some("campaign");
            let cases = counted(plan.cases.len() as u64, "case");
            report.summary = format!(
                "campaign {} of {cases}; `campaign --dry-run` also reads its files",
                plan.name
            );
        }
        Ok(AnyInputFile::KnownIssues(issues)) => {
            report.kind = Some("known_issues");
            report.summary = counted(issues.len() as u64, "known issue");
        }
        Ok(AnyInputFile::Scenario(scenario)) => check_scenario(scenario, policies, &mut report),
    }
    report
}

fn check_policy(policy: &Policy, report: &mut FileReport) {
    for proxy in &policy.proxies {
        if let Err(error) = brownout_agent::check_tls(proxy) {
            report.errors.push(format!("{}: {error}", report.file));
        }
    }
    // This is only a warning, because the token file may exist only where the agent will run.
    if let Some(platform) = &policy.platform
        && let Err(error) = brownout_runner::link::check_settings(platform)
    {
        report.warnings.push(error.message);
    }
    let on_or_off = |is_allowed| if is_allowed { "on" } else { "off" };
    let names: Vec<_> = policy.proxies.iter().map(|proxy| proxy.name.as_str()).collect();
    report.kind = Some("policy");
    report.summary = format!(
        "policy for {}{}, faults {}, load {}, proxies: {}",
        policy.agent.environment,
        if policy.agent.production { " (production rules)" } else { "" },
        on_or_off(policy.work.faults),
        on_or_off(policy.work.load),
        if names.is_empty() { "none".into() } else { names.join(", ") },
    );
}

fn check_scenario(scenario: &Scenario, policies: &[(&Path, &Policy)], report: &mut FileReport) {
    report.kind = Some("scenario");
    report.summary = format!(
        "scenario {}, version {}, cost {}",
        scenario.name,
        scenario.version(),
        scenario.cost()
    );
    report.warnings = warnings(scenario, false);
    if !scenario.ends_by_itself() {
        report
            .warnings
            .push("with no fault and no load duration, this runs only with `-- CMD`".into());
    }
    for (policy_path, policy) in policies {
        let policy_path = policy_path.display();
        if policy.agent.production && !scenario.faults.is_empty() {
            report.warnings.push(format!(
                "under {policy_path}, every run of it needs a person's confirmation"
            ));
        }
        if let Err(refusal) = admit(scenario, policy) {
            report.errors.push(format!("{}: refused by {policy_path}: {refusal}", report.file));
        }
    }
}
