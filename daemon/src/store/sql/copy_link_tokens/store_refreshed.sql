-- Stores the tokens that a refresh has yielded, and ends the claim and any run of failures.
update broker_links
set sealed_tokens = @sealed_tokens, version = version + 1, stored_at = now(),
    expires_at = now() + @lifetime, refresh_at = now() + @refresh_in,
    claimed_until = now(), failures = 0, problem = null
-- A write that is late or repeated does not replace newer tokens.
where id = @link and version = @version
