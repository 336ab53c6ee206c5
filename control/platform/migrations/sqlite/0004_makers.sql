-- Who made each token, as the audit log names them. NULL where the log no longer says.
ALTER TABLE tokens ADD COLUMN made_by TEXT;
ALTER TABLE agents ADD COLUMN made_by TEXT;

CREATE TEMPORARY TABLE makers AS
SELECT account, action, json_extract(body, '$.subject') AS subject, json_extract(body, '$.who') AS who, MAX(number)
FROM audit WHERE action IN ('token.add', 'agent.enrol') GROUP BY account, action, subject;

UPDATE tokens SET made_by = makers.who FROM makers
WHERE makers.account = tokens.account AND makers.action = 'token.add' AND makers.subject = tokens.name;

UPDATE agents SET made_by = makers.who FROM makers
WHERE makers.account = agents.account AND makers.action = 'agent.enrol' AND makers.subject = agents.name
AND agents.token_hash IS NOT NULL;

DROP TABLE makers;
