-- Adds a login for a user whose password has just been checked, and returns when it expires.
insert into tokens (fingerprint, user_id, expires_at)
select @token, id, now() + @lifetime
from users
-- The check took time, in which the password may have been changed or the user disabled.
where id = @user and password_hash = @password_hash and not is_disabled
-- A later change of the password waits for this lock, and so sees the login and ends it.
for share
-- This changes nothing. It makes a retry return the row that its earlier try added.
on conflict (fingerprint) do update set user_id = @user
returning expires_at
