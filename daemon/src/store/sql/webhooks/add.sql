-- Adds a webhook unless its user has too many, and returns its stored target.
insert into webhooks (id, user_id, name, format, host, sealed_target)
select @id, @user, @name, @format, @host, @sealed_target
where (select count(*) from webhooks where user_id = @user and id <> @id) < @max_webhooks
-- This changes nothing. It makes a repeated request return the first one's target, with the key that signs.
on conflict (id) do update set id = @id
returning sealed_target
