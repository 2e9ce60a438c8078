-- Deletes one batch of the specs that contain input files. Their instances cannot be started again afterwards.
delete from instance_specs
where ctid = any(array(
    select ctid from instance_specs
    where length(sealed_spec) > @largest_without_files
      -- The spec of a cBot's instance is kept. The lock keeps an instance from being started again meanwhile.
      and id in ({ENDED_INSTANCES} and cbot is null for share)
    limit 1000))
