-- Makes a link due for a refresh, because the broker has refused its access token.
update broker_links
set refresh_at = now()
where id = @link
  -- A refresh that has happened since explains the refusal.
  and version = @version
  -- A refresh that is failing keeps its back-off, and one that is due needs no hurry.
  and failures = 0 and refresh_at > now()
  -- A broker that refuses every token causes at most one refresh an hour.
  and stored_at < now() - interval '1 hour'
