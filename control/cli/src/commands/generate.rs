//! `brownout generate`: files for shells, `man` and editors.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::exit::{Error, Exit};
use crate::output::write_out;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Completions for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// The manual page
    Man,
    /// The JSON Schema of a policy, for editors
    PolicySchema,
    /// The JSON Schema of a scenario
    ScenarioSchema,
}

pub fn run(command: &Command) -> Result<Exit, Error> {
    let (mut cli, mut text) = (crate::Cli::command(), Vec::new());
    match command {
        Command::Completions { shell } => {
            clap_complete::generate(*shell, &mut cli, "brownout", &mut text)
        }
        Command::Man => manual(cli, &mut text).map_err(Error::broken)?,
        Command::PolicySchema => text = format!("{:#}\n", brownout_policy::schema::policy()).into(),
        Command::ScenarioSchema => {
            text = format!("{:#}\n", brownout_policy::schema::scenario()).into()
        }
    }
    write_out(String::from_utf8_lossy(&text)).map(|_| Exit::Passed)
}

/// One page, with a section for each command.
fn manual(mut cli: clap::Command, page: &mut Vec<u8>) -> std::io::Result<()> {
    cli = cli.disable_help_subcommand(true);
    cli.build();
    let top = clap_mangen::Man::new(cli.clone());
    top.render_title(page)?;
    top.render_name_section(page)?;
    top.render_synopsis_section(page)?;
    top.render_options_section(page)?;
    let mut waiting: Vec<_> = cli.get_subcommands().collect();
    waiting.reverse();
    while let Some(command) = waiting.pop() {
        waiting.extend(Vec::from_iter(command.get_subcommands()).into_iter().rev());
        if command.is_hide_set() {
            continue;
        }
        let (man, mut section) = (clap_mangen::Man::new(command.clone()), Vec::new());
        man.render_description_section(&mut section)?;
        man.render_synopsis_section(&mut section)?;
        man.render_options_section(&mut section)?;
        let title =
            format!(".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase());
        let section = String::from_utf8_lossy(&section).replace(".SH DESCRIPTION", &title);
        page.extend(section.replace(".SH SYNOPSIS", ".PP").replace(".SH OPTIONS\n", "").bytes());
    }
    top.render_extra_section(page)
}
