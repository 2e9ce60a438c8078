-- Changes a user. A parameter that is null leaves its column as it is.
update users
set email = coalesce(@email, email),
    role = coalesce(@role, role),
    password_hash = coalesce(@password_hash, password_hash),
    is_disabled = coalesce(@is_disabled, is_disabled),
    -- Only a viewer sees another user's work.
    watches = case when coalesce(@role, role) = {Role::Viewer} then watches end
-- The caller's permission was checked against the old role. A retry finds the new one, which its earlier try stored.
where id = @id and role in (@old_role, @role)
