//! `brownout campaign`: runs a campaign, and finalizes or verifies its evidence.

use std::path::PathBuf;

use brownout_campaign::{
    Campaign, EvidenceState, EvidenceSummary, Outcome, Runner, check_targets, finalize,
    run_campaign, verify,
};
use brownout_explore::CapturingRunner;
use brownout_policy::{counted, show_duration};
use brownout_report::table;
use brownout_report::words::printable;
use brownout_runner::Error;
use brownout_runner::campaign::{CampaignRunner, check_against_policy, choose_agent};
use serde_json::json;

use crate::auth::AuthArgs;
use crate::exit::Exit;
use crate::files;
use crate::output::Output;

pub const DEFAULT_PLAN: &str = "brownout/campaign.toml";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The plan, as `brownout init` drafts it
    #[arg(default_value = DEFAULT_PLAN)]
    plan: PathBuf,
    /// Check the fence, the plan and every scenario, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Attempt only this case, even if it has passed, and leave the soak for later. May be repeated
    #[arg(long = "case", value_name = "NAME")]
    cases: Vec<String>,
    /// The folder to write or resume [default: one for this candidate and plan, under evidence/ beside the plan]
    #[arg(long, value_name = "FOLDER")]
    evidence: Option<PathBuf>,
    #[command(flatten)]
    auth: AuthArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make recorded evidence final, unless anything blocks that
    #[command(alias = "finalise")]
    Finalize { folder: PathBuf },
    /// Check evidence again, offline. Exits 0 only if it is final and sound
    Verify {
        folder: PathBuf,
        /// The seal that `finalize` printed, kept somewhere else
        #[arg(long)]
        seal: Option<String>,
    },
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let summary = match &args.command {
        Some(Command::Finalize { folder }) => finalize(folder)?,
        Some(Command::Verify { folder, seal }) => verify(folder, seal.as_deref())?,
        None => {
            let campaign = files::campaign(&args.plan)?;
            campaign.check_case_names(&args.cases)?;
            if args.dry_run {
                return dry_run(&campaign, &args.auth, output);
            }
            with_runner(&campaign, &args.auth, output, |runner| {
                Ok(run_campaign(&campaign, runner, args.evidence.as_deref(), &args.cases)?)
            })?
        }
    };
    output.print_result(printable(&format_summary(&summary)), &summary)?;
    Ok(match args.command {
        Some(_) => exit_of_evidence(&summary),
        None => exit_of_attempts(&summary, &args.cases),
    })
}

/// Runs `work` on an agent in this process if the plan names a policy or captures, and otherwise through the
/// platform.
pub fn with_runner<T>(
    campaign: &Campaign,
    auth: &AuthArgs,
    output: &Output,
    work: impl FnOnce(&dyn Runner) -> Result<T, Error>,
) -> Result<T, Error> {
    let reporter = output.without_progress();
    match &campaign.plan.policy {
        None if campaign.plan.capture.is_some() => {
            work(&CapturingRunner::start(campaign, &reporter)?)
        }
        Some(file) => work(&CampaignRunner::local(campaign, files::policy(file)?, &reporter)?),
        None => auth.with_client(output, |client| {
            work(&CampaignRunner::remote(campaign, client, &reporter)?)
        }),
    }
}

/// The exit code of `finalize` and `verify`.
fn exit_of_evidence(summary: &EvidenceSummary) -> Exit {
    match (summary.blockers.is_empty(), summary.state) {
        (false, _) => Exit::Failed,
        (true, EvidenceState::Final) => Exit::Passed,
        (true, _) => Exit::Inconclusive,
    }
}

/// The exit code after running a campaign, or its selected cases.
fn exit_of_attempts(summary: &EvidenceSummary, selected_cases: &[String]) -> Exit {
    let is_whole_campaign = selected_cases.is_empty();
    let mut outcomes = Vec::new();
    for case in &summary.cases {
        if is_whole_campaign || selected_cases.contains(&case.name) {
            outcomes.push(case.outcome);
        }
    }
    if is_whole_campaign {
        outcomes.push(summary.soak.outcome);
    }
    let are_all_passed = outcomes.iter().all(|outcome| *outcome == Some(Outcome::Passed));
    let is_unfinished = is_whole_campaign && summary.state == EvidenceState::Draft;
    if outcomes.contains(&Some(Outcome::Failed)) {
        Exit::Failed
    } else if are_all_passed && !is_unfinished {
        Exit::Passed
    } else {
        Exit::Inconclusive
    }
}

fn dry_run(campaign: &Campaign, auth: &AuthArgs, output: &Output) -> Result<Exit, Error> {
    let plan = &campaign.plan;
    match &plan.policy {
        Some(file) => check_against_policy(campaign, &files::policy(file)?)?,
        None if plan.capture.is_some() => {
            check_targets(campaign, &CapturingRunner::start(campaign, output)?.agent()?)?
        }
        None => _ = auth.with_client(output, |client| choose_agent(campaign, client))?,
    }
    let outline = campaign.outline();
    let text = format!(
        "{}, version {}: {}, then a soak of {}\n\n{}\nThe fence holds, and nothing was sent.\n",
        plan.name,
        campaign.version(),
        counted(outline.len() as u64, "case"),
        show_duration(plan.soak.duration),
        table(&outline),
    );
    let cases: Vec<_> =
        outline.iter().map(|[name, failure]| json!({ "name": name, "failure": failure })).collect();
    let document = json!({
        "campaign": plan.name,
        "version": campaign.version(),
        "cases": cases,
        "soak_ms": plan.soak.duration.as_millis() as u64,
    });
    output.print_result(printable(&text), &document)?;
    Ok(Exit::Passed)
}

fn format_summary(summary: &EvidenceSummary) -> String {
    let EvidenceSummary { campaign, candidate, blockers, .. } = summary;
    let mut rows = vec![
        ["case", "last attempt", "attempts", "failed", "findings", "incident"].map(String::from),
    ];
    rows.extend(summary.cases.iter().chain([&summary.soak]).map(|case| {
        [
            case.name.clone(),
            case.outcome.map_or("-", Outcome::name).into(),
            case.attempts.to_string(),
            case.failures.to_string(),
            case.findings.join(", "),
            case.incident.clone().unwrap_or_default(),
        ]
    }));
    let folder = summary.folder.display();
    let (headline, next_step) = match (&summary.seal, blockers.is_empty()) {
        (_, false) => (
            "BLOCKED",
            format!("These block a final report of {folder}:\n  {}", blockers.join("\n  ")),
        ),
        (Some(seal), _) => {
            ("FINAL", format!("{folder} is final. Keep its seal somewhere else:\n  {seal}"))
        }
        (None, _) => (
            "RECORDED",
            format!(
                "Nothing blocks it. Note any known issues in the folder, and then:\n  brownout campaign finalize {folder}"
            ),
        ),
    };
    format!("{headline}  {campaign}, on {candidate}\n\n{}\n{next_step}\n", table(&rows))
}
