//! What becomes of the tokens that a person made, once that person is removed.

use serde_json::{Value, json};

use super::support::*;

#[test]
fn a_persons_tokens_end_with_them_and_nobody_elses_do() {
    let platform = Platform::start("");
    let (acme, other) = (platform.account("acme", ""), platform.account("other", ""));
    let tokens = [&acme, &other].map(|account| {
        account.add_person("ada", "admin");
        platform.sign_in(&account.name, "ada").new_token("deploy", &["reliability:read"])
    });
    assert_eq!(column(&acme.owner.items("/v1/tokens"), "made_by"), ["person olive", "person ada"]);

    // Demoting the person first does not save their tokens.
    acme.owner.expect(200, "PATCH", "/v1/people/ada", json!({ "role": "member" }));
    acme.owner.expect(204, "DELETE", "/v1/people/ADA", Value::Null);
    tokens[0].expect(401, "GET", "runs", Value::Null);
    tokens[1].get("runs");
    assert_eq!(column(&acme.api.items("audit?action=token.delete"), "subject"), ["deploy"]);
}

#[test]
fn a_removal_names_the_agents_that_the_person_enrolled_and_asks() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let enrol_as = |person: &str, agent: &str| {
        acme.add_person(person, "admin");
        let (owner, api) = (platform.sign_in("acme", person), acme.api.clone());
        Account { name: acme.name.clone(), owner, api }.agent(agent, &origin)
    };
    let (_kept, _removed) = (enrol_as("ada", "kept"), enrol_as("bob", "removed"));

    platform.run_cli("people remove ada --operator acme --json").expect(2, "working: kept.");
    platform.sign_in("acme", "ada");
    assert_eq!(platform.run_cli("people remove ada --operator acme --agents keep").code, 0);

    let run = acme.api.start_fault("removed", errors("1m"));
    acme.owner.expect(204, "DELETE", "/v1/people/bob?agents=remove", Value::Null);
    acme.api.wait_for_frame(&run, "finished");
    assert_eq!(column(&acme.api.items("agents"), "name"), ["kept"]);
    assert_eq!(column(&acme.owner.items("/v1/people"), "name"), ["olive"]);
}
