-- Replaces the secret with which a manual node is called.
with changed as (
    update nodes set sealed_secret = @sealed_secret
    -- A second try sends the same sealed bytes, and so writes no second event.
    where id = @id and sealed_secret <> @sealed_secret
    returning id, name
)
insert into events (kind, message, node_id)
select {EventKind::NodeSecretRotated}, 'Node ' || name || ' has a new secret', id from changed
