-- Who made each token, as the audit log names them. NULL where the log no longer says.
ALTER TABLE tokens ADD COLUMN made_by TEXT;
ALTER TABLE agents ADD COLUMN made_by TEXT;

UPDATE tokens SET made_by = makers.who FROM (
    SELECT DISTINCT ON (1, 2) account, body::json ->> 'subject' AS subject, body::json ->> 'who' AS who
    FROM audit WHERE action = 'token.add' ORDER BY 1, 2, number DESC
) makers
WHERE makers.account = tokens.account AND makers.subject = tokens.name;

UPDATE agents SET made_by = makers.who FROM (
    SELECT DISTINCT ON (1, 2) account, body::json ->> 'subject' AS subject, body::json ->> 'who' AS who
    FROM audit WHERE action = 'agent.enrol' ORDER BY 1, 2, number DESC
) makers
WHERE makers.account = agents.account AND makers.subject = agents.name AND agents.token_hash IS NOT NULL;
