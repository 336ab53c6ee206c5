//! Tests of reading Spring's settings.

use super::*;

const SETTINGS: &str = "server:
  port: ${PORT:8400}
  servlet.context-path: /club
info.app.url: https://club.io
spring:
  application:
    name: @project.name@
  profiles.active: ${PROFILE:local}
  datasource:
    url: jdbc:h2:mem:club
    password: hunter2
  data.redis: { host: '${REDIS_HOST:localhost}', port: 6380, password: hunter2 }
billing.base-url: ${BILLING_URL:http://localhost:${BILLING_PORT:9100}}
hook.url: https://${HOOK_TOKEN:hunter2}.hooks.io
---
spring:
  config.activate.on-profile: local
  datasource.url: jdbc:postgresql://${DB_HOST:localhost}:${DB_PORT:5432}/club?password=hunter2
---
spring:
  config.activate.on-profile: prod
  datasource.url: jdbc:postgresql://db.prod.io/club
";

#[test]
fn the_active_profile_and_the_placeholders_decide_the_dependencies() {
    for name in ["src/main/resources/application.yml", "config/application.yaml"] {
        let project = project(&[
            (name, SETTINGS),
            (".env", "DB_PORT=5544"),
            ("src/main/java/Members.java", "@PostMapping(\"/members\")"),
        ]);
        let report = drafted(project.path());
        let expected = [
            "billing http localhost:9100",
            "datasource postgres localhost:5544",
            "redis redis localhost:6380",
        ];
        assert_eq!(proxies(&report), expected);
        assert_eq!(report.load, "POST http://127.0.0.1:8400/club/members");
        assert_noted(&report, "BILLING_URL=http://127.0.0.1:7001");
        assert_noted(&report, "Point SPRING_DATASOURCE_URL at");
        assert!(!everything(&report).contains("hunter2"));
    }
}

#[test]
fn one_profile_is_drafted_if_the_default_names_no_dependency() {
    let compose = "services:
  nats: { image: nats, ports: ['4222:4222'] }
  postgres: { image: postgres, ports: ['5432:5432'] }
";
    let project = project(&[
        ("compose.yaml", compose),
        ("application.properties", "# The port.\r\nserver.port = 8500\r\n"),
        ("application-nats.properties", "events.url=nats://localhost"),
        (
            "application-pg.properties",
            "spring.datasource.url=\\\n  ${PG_URL:jdbc\\:postgresql://localhost/club}",
        ),
    ]);
    let report = drafted(project.path());
    assert_eq!(proxies(&report), ["postgres postgres 127.0.0.1:5432"]);
    assert_eq!(report.load, "GET http://127.0.0.1:8500/");
    assert_noted(&report, "SPRING_PROFILES_ACTIVE=pg.");
    assert_noted(&report, "Point PG_URL at");
}
