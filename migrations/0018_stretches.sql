-- Time is divided into stretches of one length, counted from 1970. This is `date_bin`, which Postgres 13 lacks.
create function start_of_stretch(length interval, at timestamptz) returns timestamptz language sql stable as $$
    select to_timestamp(floor(extract(epoch from at) / extract(epoch from length)) * extract(epoch from length))
$$;
