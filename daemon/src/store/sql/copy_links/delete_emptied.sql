-- Deletes the links of this link's user that are left without accounts.
delete from broker_links l
where user_id = (select user_id from broker_links where id = @link)
  and not exists (select from broker_accounts where link_id = l.id)
  -- A link that awaits a listing may yet get accounts. It goes only if it is incomplete and this listing affected it.
  and (list_at is null or incomplete_since is not null and id = any(@affected_links))
