//! `brownout generate`: prints files for shells, `man` and editors.

use brownout_runner::Error;
use clap_complete::Shell;

use crate::exit::Exit;
use crate::output::write_stdout;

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

/// `cli` describes the whole command line.
pub fn run(command: &Command, mut cli: clap::Command) -> Result<Exit, Error> {
    let mut text = Vec::new();
    match command {
        Command::Completions { shell } => {
            clap_complete::generate(*shell, &mut cli, "brownout", &mut text)
        }
        Command::Man => write_man_page(cli, &mut text).map_err(Error::internal)?,
        Command::PolicySchema => text = format!("{:#}\n", brownout_policy::schema::policy()).into(),
        Command::ScenarioSchema => {
            text = format!("{:#}\n", brownout_policy::schema::scenario()).into()
        }
    }
    write_stdout(String::from_utf8_lossy(&text))?;
    Ok(Exit::Passed)
}

/// Writes one page, with a section for each command.
fn write_man_page(mut cli: clap::Command, page: &mut Vec<u8>) -> std::io::Result<()> {
    cli = cli.disable_help_subcommand(true);
    cli.build();
    let top = clap_mangen::Man::new(cli.clone());
    top.render_title(page)?;
    top.render_name_section(page)?;
    top.render_synopsis_section(page)?;
    top.render_options_section(page)?;
    for command in cli.get_subcommands() {
        write_man_sections(command, page)?;
    }
    top.render_extra_section(page)
}

/// Writes the section of a command, and then those of its subcommands.
fn write_man_sections(command: &clap::Command, page: &mut Vec<u8>) -> std::io::Result<()> {
    if command.is_hide_set() {
        return Ok(());
    }
    let man = clap_mangen::Man::new(command.clone());
    let mut section = Vec::new();
    man.render_description_section(&mut section)?;
    man.render_synopsis_section(&mut section)?;
    man.render_options_section(&mut section)?;
    // The library writes three headings for each command, which we merge into one.
    let title = format!(".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase());
    let section = String::from_utf8_lossy(&section)
        .replace(".SH DESCRIPTION", &title)
        .replace(".SH SYNOPSIS", ".PP")
        .replace(".SH OPTIONS\n", "");
    page.extend(section.bytes());
    for subcommand in command.get_subcommands() {
        write_man_sections(subcommand, page)?;
    }
    Ok(())
}
